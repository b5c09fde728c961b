"""`python -m layerclaims`, the form that torchrun and `accelerate launch` take."""

from layerclaims.cli import main

main()

"""Run the command line as `python -m layerclaims`, which torchrun and `accelerate launch` need."""

from layerclaims.cli import main

main()

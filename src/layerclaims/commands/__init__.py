"""The work behind each command. `cli` imports a module from here only when its command runs."""

"""Finding CmdStan, building programs, and running them with the right options."""

"""Finding CmdStan, building programs and running them. Nothing outside this package knows CmdStan."""

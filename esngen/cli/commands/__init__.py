"""One module per command. `run_command` takes the command's class from `esngen.cli.arguments`."""

"""The `cireplay` command. Each subcommand is a module that parses, calls the library and prints."""

"""The command-line tools.

`stepwell` starts at `cli.py`, with one `*_command.py` for each subcommand. `explain` and `check` run a user's script
through `scripts.py`, and `check` compares it with plain Python through `dry_run.py` and `snapshots.py`.
`seccomp.py` confines a dry run to `system_calls.py`.

`stepwell-opt` starts at `opt.py`. `steps.py` parses its passes, `plugins.py` loads a user's, `driver.py` runs them in a
child process from `isolation.py`, and `diagnostics.py` prints and verifies the messages. `reproducers.py` saves
and reads the pipeline of a failure.
"""

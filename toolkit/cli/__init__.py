"""The `diptych` command. Commands import what they need when they run, so that `--help` is instant."""

import argparse
import sys
import traceback
from collections.abc import Sequence

from . import compare, demo, notebooks, report

ERROR = 2
INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status: 0, 1 for a gate that was not passed, or 2 for an error."""
    parser = argparse.ArgumentParser(
        prog="diptych", description="I changed how a model is served or prompted. Did it matter?", allow_abbrev=False
    )
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for module in (demo, compare, report, notebooks):
        name, summary = module.__name__.rpartition(".")[2], (module.__doc__ or "").splitlines()[0]
        command = commands.add_parser(name, help=summary, description=module.__doc__, allow_abbrev=False)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    options = parser.parse_args(arguments)

    from ..errors import EndpointError, InputError, StoreError

    try:
        return options.run(options)
    except (InputError, EndpointError, StoreError, OSError) as error:
        print(f"diptych: {error}", file=sys.stderr)
        return ERROR
    except Exception:  # Python's own status for this, 1, would read as a gate that was not passed
        traceback.print_exc()
        return ERROR
    except KeyboardInterrupt:
        print("diptych: interrupted. Any replies that had arrived are saved.", file=sys.stderr)
        return INTERRUPTED

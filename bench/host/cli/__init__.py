"""The `bench` command."""

import gc
import sys

from bench.host.cli.app import app
from bench.model.errors import BenchError, Exit
from bench.system.signals import interrupt_once


def main() -> None:
    interrupt_once()
    gc.set_threshold(100_000)  # Results pile up and are no garbage, so looking at them is waste.
    try:
        app(prog_name="bench")
    except (BenchError, OSError) as error:
        from bench.host.reports.terminal import print_error

        print_error(str(error))
        sys.exit(error.exit_code if isinstance(error, BenchError) else Exit.INFRASTRUCTURE)
    except KeyboardInterrupt:
        sys.exit(Exit.INTERRUPTED)
    finally:
        gc.freeze()  # Python would look at them all once more as it exits.

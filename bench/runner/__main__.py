"""`python3 -m bench.runner`: run a job here, and print what happens."""

import os
import sys

from bench.errors import BenchError, Exit, InfrastructureError
from bench.job import Job
from bench.runner.events import Events

DEFAULT_ENVIRONMENT = {
    # Ranks and lanes already fill the cores, and a process with threads cannot fork safely.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    # These caches do not notice an edited custom op or pass. Compiled kernels are still cached.
    "TORCHINDUCTOR_FX_GRAPH_CACHE": "0",
    "TORCHINDUCTOR_AUTOGRAD_CACHE": "0",
}


def run(job: Job, events: Events) -> Exit:
    if sys.version_info < (3, 11):  # noqa: UP036
        raise InfrastructureError(f"the bench needs Python 3.11 or newer, not {sys.version}")
    try:
        import torch  # noqa: F401  (before bench.lazy looks for it)
    except ImportError as error:
        raise InfrastructureError(
            f"cannot import torch ({error}); install the build for your hardware, 2.9 or newer"
        ) from error
    from bench.runner.supervisor import supervise

    return supervise(job, events)


def main() -> None:
    for name, value in DEFAULT_ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    events = Events(as_json="--events" in sys.argv)
    try:
        code = run(Job.parse(sys.argv[1:]), events)
    except BenchError as error:
        events.send("problem", message=str(error), exit=int(error.exit_code))
        code = error.exit_code
    except KeyboardInterrupt:
        code = Exit.INTERRUPTED
    os._exit(code)  # Unloading torch takes longer than a short run.


main()

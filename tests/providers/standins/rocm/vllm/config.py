from contextlib import nullcontext
from types import SimpleNamespace

CompilationConfig = VllmConfig = SimpleNamespace
set_current_vllm_config = nullcontext

"""The step that converts a model to GGUF, for llama.cpp and Ollama."""

import shutil
import sys
from pathlib import Path

from arno import Context, Needs, Ref, Refused, step
from arno.tasks.shared.sizing import GB

FILE = "model.gguf"
_CONVERTED_TO = {"auto": "auto", "float32": "f32", "bfloat16": "bf16", "8bit": "q8_0", "4bit": "auto"}


def _needs(model: Ref) -> Needs:
    return Needs(memory=2 * GB + min(model.size, 8 * GB), minutes=round(1 + model.size / (2 * GB), 1))


@step(id="arno.tasks.service.gguf.make_gguf", version=1, needs=_needs, preload=[])
def make_gguf(ctx: Context, model: Ref, precision: str, converter: str | None) -> None:
    """Write `model.gguf` with llama.cpp's own converter. A precision of 8bit gives Q8_0, and 4bit gives Q4_K_M."""
    script = converter or shutil.which("convert_hf_to_gguf.py")
    if not (script and Path(script).is_file()):
        raise Refused(
            f"{ctx.target} does not have llama.cpp's convert_hf_to_gguf.py. "
            'Give its path in the site file, as converter under [runtimes."llama.cpp"].'
        )
    converted = ctx.scratch / FILE if precision == "4bit" else ctx.out / FILE
    ctx.run([sys.executable, script, model, "--outtype", _CONVERTED_TO[precision], "--outfile", converted])
    if precision == "4bit":
        quantiser = shutil.which("llama-quantize", path=Path(script).parent) or "llama-quantize"
        ctx.run([quantiser, converted, ctx.out / FILE, "Q4_K_M", ctx.cpus])

"""Fuzz the spec loader with atheris (pip install atheris).

    python tools/fuzz_specs.py CORPUS_FOLDER [-max_total_time=600] [other libFuzzer flags]

Any text must either load or raise a `SpecError` that has a position. What loads must load again,
to the same op, from the source that its module would carry. A fault leaves a `crash-*` or
`timeout-*` file; give that in place of the folder to repeat it.
"""

import functools
import json
import random
import re
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["opgen.spec"]):
    from opgen.errors import SpecError
    from opgen.spec import library, load_files, load_text, loader, reader, vocabulary
    from opgen.spec.problems import Problems

ROOT = Path(__file__).parent.parent
PIECE = re.compile(r"\w+|\s+|.")
ODD = [*"|^~{}[]()<>&*!#?@%'\"\\²√−·σ\t\r", ": ", "- ", "<<: ", "&a ", "*a", "...", ".T", "1e308"]
ODD += ["None", "null", "true", "0", "-1", " if ", " else ", " in ", " is ", "np.", "keepdims=True"]


@functools.cache
def seeds() -> list[str]:
    texts = [op.source for op in load_files(sorted(ROOT.glob("specs/*.yaml")))]
    for path in ("examples/kernels.yaml", "tests/spec/test_kernels.yaml"):
        texts += [op.source for op in load_files([ROOT / path])]
    for page in ("docs/specs.md", "docs/subscripts.md"):
        texts += re.findall(r"(?s)```yaml\n(.*?)```", (ROOT / page).read_text("utf-8"))
    cases = json.loads((ROOT / "tests/spec/typed_specs.json").read_text("utf-8"))
    return [text for text in texts if len(text) < 1200] + [case["text"] for case in cases]


def mutate(data: bytes, max_size: int, seed: int) -> bytes:
    """Mostly by whole words and lines, as changed bytes seldom get past the YAML parser."""
    rng, text = random.Random(seed), data.decode(errors="replace")
    other = rng.choice(seeds())
    match rng.randrange(10):
        case 0:
            return atheris.Mutate(data, max_size)
        case 1 | 2:
            pieces, words = text.splitlines(keepends=True), other.splitlines(keepends=True)
        case 3:
            pieces, words = PIECE.findall(text), ODD
        case 4:
            pieces, words = re.split(r"(\w+(?=\())", text), list(vocabulary.BUILT_IN)
        case 5:
            pieces, words = re.split(r"(\w+(?=:))", text), reader.KEYS
        case 6:
            pieces, words = PIECE.findall(text), PIECE.findall(other)
        case _:
            pieces = re.split(r"(\w+)", text)
            words = [*re.findall(r"\w+(?:\([^()]*\))?", text), *ODD[-11:]]
    at = rng.randrange(len(pieces) + 1)
    pieces[at : at + rng.choice([0, 1, 1, 1, 2])] = rng.choices(words, k=rng.choice([0, 1, 1, 1]))
    return "".join(pieces).encode()[:max_size]


def check(data: bytes) -> None:
    try:
        ops = load_text(data.decode(errors="replace"))
    except SpecError as error:
        assert re.match(r"<spec>:\d+:\d+: ", str(error)), error
        return
    for op in ops:
        again = load_text(op.source)[0]
        for field in ("name", "inputs", "outputs", "variants", "draws", "doc", "see", "source"):
            assert getattr(again, field) == getattr(op, field), field


def main() -> None:
    # Reading the shipped specs for each input would take most of the time.
    shipped = library.shipped(Problems())
    loader.shipped = lambda problems: shipped
    corpus = Path(sys.argv[1])
    if not corpus.is_file():
        corpus.mkdir(exist_ok=True)
        for index, text in enumerate(seeds()):
            (corpus / f"seed-{index}").write_text(text, "utf-8")
    atheris.Setup([sys.argv[0], "-max_len=1500", *sys.argv[1:]], check, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()

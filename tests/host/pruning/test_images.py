"""In a real engine. Others use it too, so only what this test built is deleted."""

import io
import math
import os
import uuid

import pytest

from bench.host.backends.engine.client import EngineKind
from bench.host.backends.engine.client import engine as connected
from bench.host.backends.engine.images import ensure_image, find
from bench.host.config.target import Target
from bench.host.pruning.images import Inventory, parent_of


@pytest.mark.slow
def test_only_our_unneeded_images_and_caches_go(engine, missing):
    if "BENCH_BASE" not in os.environ:
        missing("BENCH_BASE; see docs/lab/images.md")
    # The build asks only whether there is a torch.
    recipe = f"FROM {os.environ['BENCH_BASE']}\nENV PYTHONPATH=/{uuid.uuid4()}"
    recipe += "\nWORKDIR $PYTHONPATH/torch"
    base = engine.images.build(fileobj=io.BytesIO(recipe.encode()), rm=True)[0].id  # No tag.
    with connected() as client:
        built = ensure_image(client, Target(platform="cpu", base=base), lambda line: None)
        volume = engine.volumes.create(f"accel-bench-cache-{built.stack[7:23]}").name
        parents = {image["Id"]: parent_of(image) for image in client.api.images(all=True)}
        # The first stage of the harness's build is two steps on the stack, with none above them.
        (stage,) = {i for i in parents if parents.get(parents[i]) == built.stack} - {
            *parents.values()
        }
        tag, stack_tag = (engine.images.get(each).tags[0] for each in (built.id, built.stack))

        def ours(used=(), before=math.inf, busy=""):
            found = Inventory(client, dict.fromkeys(used, "a night"), before, busy)
            names = (tag, stack_tag, volume, stage[7:19])
            return [i for i in [*found.images(), *found.volumes()] if i.name.startswith(names)]

        def going(**options):
            return {item.name.partition(",")[0] for item in ours(**options) if not item.kept}

        assert going(before=0) == going(busy="a night is in progress") == set()
        assert going(used=[built.id]) == {stage[7:19]}
        engine.api.tag(built.id, "my-own", "latest")
        assert going() == {stage[7:19]}
        engine.api.remove_image("my-own")
        container = engine.containers.create(built.id)
        assert going() == {stage[7:19]}
        container.remove()

        if EngineKind.of(client).podman:
            assert going() == {tag, stage[7:19]}
            engine.api.tag(base, "accel-bench-test-base", "latest")
        assert going() == {tag, stack_tag, volume, stage[7:19]}
        for item in ours():
            item.delete()
        assert find(client, base)
        assert base not in {parent_of(image) for image in client.api.images(all=True)}
        assert volume not in {each.name for each in engine.volumes.list()}
    engine.api.remove_image(base)

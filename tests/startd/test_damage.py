"""Files that are damaged on their way, or change while they are read. No pool can stage these."""

import asyncio
import hashlib
import os

import pytest
from msgspec.structs import replace

from condorpool.classad import ClassAd
from condorpool.job import HoldCode
from condorpool.startd.events import Key, Stage, Wanted
from condorpool.startd.sandbox.files import JobFault, Sandbox
from condorpool.startd.transfer.blobs import _read_pack
from condorpool.startd.transfer.cache import InputCache
from condorpool.startd.transfer.inputs import Inputs
from condorpool.startd.transfer.outputs import MAX_KEPT, Outputs
from condorpool.wire.messages.files import MAX_INLINE, Attempt, File
from condorpool.wire.packs import Part

CONTENT = b"as it was submitted"


def staged(inputs=(), checkpoint=()):
    key, slot = Key("schedd", Attempt(1, 0, 1)), ClassAd({"TotalDisk": 1 << 20})
    return Stage(key, "claim", ClassAd({"Owner": "ann"}), slot, list(inputs), list(checkpoint))


class Schedd:
    async def download(self, owner, key, blob, descriptor):
        os.write(descriptor, CONTENT)


@pytest.fixture
def sandbox(tmp_path):
    return Sandbox(str(tmp_path / "sandbox"))


@pytest.fixture
def inputs(tmp_path):
    cache = InputCache(str(tmp_path / "cache"))
    cache.allow(1 << 20)
    return Inputs(cache, Schedd())


@pytest.mark.parametrize("data", [CONTENT[:-1], CONTENT.upper()])
@pytest.mark.parametrize("among", ["inputs", "checkpoint"])
@pytest.mark.parametrize("quickly", [True, False])
def test_a_damaged_inline_file_holds_the_job(inputs, sandbox, data, among, quickly):
    stage = staged(**{among: [replace(File.inline("f", CONTENT), data=data)]})
    with pytest.raises(JobFault, match="f: What arrived is not what was sent") as raised:
        inputs.place_quickly(stage, sandbox) if quickly else asyncio.run(
            inputs.place(stage, sandbox)
        )
    assert raised.value.verdict.code == HoldCode.TRANSFER_INPUT_ERROR


@pytest.mark.parametrize("quickly", [True, False])
def test_a_blob_cut_while_it_is_copied_is_fetched_again(
    inputs, sandbox, tmp_path, monkeypatch, quickly
):
    stage = staged([File("f", size=len(CONTENT), digest=hashlib.sha256(CONTENT).hexdigest())])
    asyncio.run(inputs.place(stage, sandbox))
    sendfile = os.sendfile

    def cut_and_send(target, source, *rest):
        os.truncate(f"/proc/self/fd/{source}", 3)
        return sendfile(target, source, *rest)

    monkeypatch.setattr(os, "sendfile", cut_and_send)
    if quickly:
        assert not inputs.place_quickly(stage, sandbox)
    asyncio.run(inputs.place(stage, sandbox))
    assert (tmp_path / "sandbox/f").read_bytes() == CONTENT


@pytest.mark.parametrize("size", [10, 2 * MAX_INLINE])
@pytest.mark.parametrize("change", [-1, 1])
def test_an_output_that_changes_while_it_is_read_holds_the_job(
    sandbox, tmp_path, monkeypatch, size, change
):
    (path := tmp_path / "sandbox/f").write_bytes(bytes(size))
    outputs = Outputs(sandbox, staged())
    monkeypatch.setattr(outputs, "_count", lambda _: os.truncate(path, size + change))
    outputs.gather(Wanted.OUTPUTS)
    assert not outputs.files
    fault = outputs.fault(0, HoldCode.TRANSFER_OUTPUT_ERROR)
    assert "f: It changed while it was being read" in str(fault)


def test_an_inline_output_carries_a_checksum(sandbox, tmp_path):
    (tmp_path / "sandbox/f").write_bytes(CONTENT)
    outputs = Outputs(sandbox, staged())
    outputs.gather(Wanted.OUTPUTS)
    assert replace(outputs.files["f"], data=CONTENT.upper()).is_damaged


@pytest.mark.parametrize("swapped", ["d", "d/f"])
def test_a_pack_is_not_read_through_a_link_that_came_later(sandbox, tmp_path, swapped):
    (tmp_path / "sandbox/d").mkdir()
    (tmp_path / "sandbox/d/f").write_bytes(CONTENT)
    parts = [Part("d/f", len(CONTENT))] * 2
    assert _read_pack(sandbox, parts) == 2 * CONTENT
    (tmp_path / "sandbox" / swapped).rename(tmp_path / "outside")
    (tmp_path / "sandbox" / swapped).symlink_to(tmp_path / "outside")
    with pytest.raises(OSError, match=r"outside the job's sandbox|symbolic links"):
        _read_pack(sandbox, parts)


def test_only_tiny_outputs_are_kept_in_memory_for_their_pack(sandbox, tmp_path):
    contents = {f"{n:04}": os.urandom(MAX_KEPT + n % 2) for n in range(600)}
    for name, content in contents.items():
        (tmp_path / "sandbox" / name).write_bytes(content)
    outputs = Outputs(sandbox, staged())
    outputs.gather(Wanted.OUTPUTS)
    parts = outputs.sources[digest := outputs.files["0599"].blob.digest]
    assert {(part.size, part.data is None) for part in parts} == {
        (MAX_KEPT, False),
        (MAX_KEPT + 1, True),
    }
    pack = _read_pack(sandbox, parts)
    assert pack == b"".join(contents[part.path] for part in parts)
    assert hashlib.sha256(pack).hexdigest() == digest

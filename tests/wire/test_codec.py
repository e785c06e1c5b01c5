import pytest
from hypothesis import given
from hypothesis import strategies as st

from condorpool.classad import Expr
from condorpool.errors import Error
from condorpool.wire import codec
from condorpool.wire.address import Address
from condorpool.wire.errors import ProtocolError
from condorpool.wire.messages.queue import Edit, Selection

EDIT = Edit(Selection([(1, 2)]), {"Rank": Expr("Memory * 2"), "Note": "é", "Gone": None})


def test_frames_survive_a_split_at_every_position():
    data = codec.GREETING + codec.frame("Edit", 7, EDIT) + codec.frame(codec.PONG, 0, None)
    for cut in range(len(data) + 1):
        reader = codec.FrameReader()
        frames = [*reader.feed(data[:cut]), *reader.feed(data[cut:])]
        assert [(f.kind, f.number) for f in frames] == [("@", 0), ("Edit", 7), (".", 0)]
        assert codec.unpack(frames[1].body, Edit) == EDIT


def test_an_oversized_frame_is_refused_by_its_length_alone():
    with pytest.raises(ProtocolError, match="over the limit"):
        list(codec.FrameReader().feed((codec.MAX_FRAME + 1).to_bytes(4)))


@pytest.mark.parametrize(
    ("first", "complaint"),
    [(codec.frame("Edit", 1, EDIT), "no greeting"), (codec.frame("@", 0, (9, 8)), "upgrade")],
)
def test_a_peer_must_open_with_a_version_that_we_speak(first, complaint):
    with pytest.raises(ProtocolError, match=complaint):
        list(codec.FrameReader().feed(first))


def test_a_newer_peer_is_understood():
    assert list(codec.FrameReader().feed(codec.frame("@", 0, (codec.VERSION + 1, codec.VERSION))))
    newer = codec.pack({"selection": {"flavour": 1}, "something_new": [1]})
    assert codec.unpack(newer, Edit) == Edit(Selection())


@given(st.binary(max_size=60))
def test_noise_gives_a_frame_or_a_protocol_error(noise):
    try:
        frames = list(codec.FrameReader().feed(codec.GREETING + len(noise).to_bytes(4) + noise))
    except ProtocolError:
        return
    assert len(frames) == 2


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("cm.example", Address("cm.example", 9618)),
        ("cm:9000?noUDP", Address("cm", 9000, no_udp=True)),
        ("<10.0.0.1:9618?addrs=a-1&noudp&sock=x>", Address("10.0.0.1", 9618, no_udp=True)),
        ("cm:1?shiny", Address("cm", 1)),
        ("[::1]:20", Address("::1", 20)),
        ("[::1]", Address("::1", 9618)),
    ],
)
def test_addresses(text, address):
    assert Address.parse(text) == address == Address.parse(str(address))


@pytest.mark.parametrize("text", ["", "cm:", "cm:port", "cm:70000", ":1"])
def test_bad_addresses(text):
    with pytest.raises(Error, match="not an address"):
        Address.parse(text)

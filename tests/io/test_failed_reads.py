"""A failed read never becomes a background image or a skipped one."""

import itertools
import tarfile

import pytest

import libreyolo_data as lyd
from libreyolo_data import RemoteError
from libreyolo_data.errors import ArchiveError, ConfigError
from libreyolo_data.io.remote import client
from libreyolo_data.io.remote.store import RemoteStore
from libreyolo_data.io.routing import Access

from ..helpers import noise, write
from .test_archives import export, tarred
from .web_server import serving

ROW = b"0 0.5 0.5 0.25 0.25\n"
SIGN_IN = b'<html><input type="password"><a href="help">Help</a></html>'


def whole(body):
    return {"Content-Length": len(body)}, body


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(client, "PAUSES", (0, 0))
    files = {"data.yaml": {"train": ["images/one", "images/two"], "names": ["a"]}}
    for seed, name in enumerate(["one/a", "two/b", "two/c"]):
        files |= {f"images/{name}.png": noise(seed=seed), f"labels/{name}.txt": ROW}
    with serving(write(tmp_path, files)) as running:
        yield running


def count_labels(server, **options):
    dataset = lyd.load(f"{server.url}/data.yaml", on_error="skip", storage_options=options)
    return sum(
        len(batch.labels) for batch in lyd.Loader(dataset, 1, 64, workers=0, augment=lyd.Augment.none())
    )


@pytest.mark.parametrize("lists_parent", [True, False])
@pytest.mark.parametrize("fault", [403, 404, whole(b"<html>Sign in</html>"), whole(SIGN_IN)])
def test_one_of_two_label_folders_that_is_withheld_raises(server, fault, lists_parent):
    server.faults["labels/two"] = itertools.repeat(fault)
    if not lists_parent:
        server.faults["labels"] = itertools.repeat(403)
    with pytest.raises(RemoteError, match="labels/two cannot be listed: access is denied"):
        count_labels(server)


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("labels/two", ({}, b'<html><a href="b.txt">b.txt</a>')),
        ("b.txt", ({}, b"")),
        ("b.txt", ({}, ROW[:-2])),
        ("b.txt", whole(SIGN_IN)),
        ("b.png", whole(SIGN_IN)),
        ("b.png", whole(b"")),
    ],
)
def test_a_cut_answer_or_a_stand_in_is_tried_again_and_then_raises(server, name, fault):
    server.faults[name] = iter([fault])
    assert count_labels(server) == 3
    server.faults[name] = itertools.repeat(fault)
    with pytest.raises(RemoteError, match=f"{name} cannot be read: 3 tries failed"):
        count_labels(server)


def test_an_answer_of_no_stated_length_needs_head_or_a_second_read_to_agree(server):
    server.faults["b.txt"] = itertools.repeat(({}, ROW))
    assert count_labels(server) == 3
    server.faults["no-head.txt"] = itertools.chain([({}, ROW[:5])], itertools.repeat(({}, ROW)))
    assert list(RemoteStore().read_many([f"{server.url}/no-head.txt"], 99)) == [ROW]


def test_the_image_of_a_record_is_not_skipped_for_status_404(server):
    records = [
        {"image": f"{server.url}/images/two/{stem}.png", "boxes": [[1, 1, 9, 9]], "labels": ["a"]}
        for stem in "bc"
    ]
    server.faults["b.png"] = itertools.repeat(404)
    with pytest.raises(RemoteError, match="status 404"):
        lyd.from_records(records, on_error="skip", split="val")[0]


def test_a_tar_whose_tail_is_zeros_is_refused(tmp_path):
    path = tarred(tmp_path / "a.tar", export() | {"train/labels/e.txt": ROW * 600})
    with tarfile.open(path) as archive:
        offset = archive.getmembers()[-1].offset
    data = path.read_bytes()
    path.write_bytes(data[:offset].ljust(len(data), b"\0"))
    with pytest.raises(ArchiveError, match="all zeros from byte"):
        lyd.load(path)


@pytest.mark.parametrize("password", ["hun/ter2", "/hunter2", "hun?ter2", "hun#t/er2", "hun/t@er2"])
def test_a_password_may_hold_the_separators_of_a_url(server, password):
    dataset = lyd.load(f"{server.url}/data.yaml".replace("://", f"://127.0.0.1:{password}@"))
    assert dataset.source == f"{server.url}/data.yaml"


@pytest.mark.parametrize("login", ["ann:12/hunter2", "ann:12?hunter2", "ann:hun@ter/hunter2"])
def test_a_password_that_also_reads_as_a_host_is_refused_unshown(login):
    with pytest.raises(ConfigError, match="In http://127.0.0.1/data.yaml, a password .* %2F"):
        Access(None).admit(f"http://{login}@127.0.0.1/data.yaml")


def test_auth_may_be_a_user_and_a_password(server):
    assert count_labels(server, auth=("Aladdin", "open sesame")) == 3
    assert server.authorization == "Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ=="  # the example of RFC 7617


@pytest.mark.parametrize(
    "options", [{"auth": "hunter2"}, {"auth": ("hunter2",)}, {"headers": {"A": "hunter2\n"}}]
)
def test_a_bad_option_is_not_tried_again(server, options):
    with pytest.raises(RemoteError, match="Check the URL and `storage_options`") as caught:
        count_labels(server, **options)
    assert "hunter2" not in str(caught.value)


def test_urls_that_differ_only_in_their_query_point_to_read():
    access = Access(None)
    access.admit("http://127.0.0.1/image?id=1")
    with pytest.raises(ConfigError, match="`read=` of `from_records`"):
        access.admit("http://127.0.0.1/image?id=2")

"""Exports with `--triton` in NVIDIA's real server, started and called by the commands that export prints."""

import base64
import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from urllib.error import URLError
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest
from PIL import Image

import tfprep
from tests.support.known_models import red_rectangle
from tests.support.onnx_models import colour_classifier, known_model
from tests.support.pictures import exif, noise, saved, scene
from tests.support.records import image_file
from tests.support.remote_runs import write_files
from tfprep.images.id_maps import read_ids

CLIENT = Path(__file__).with_name("triton_client.py")
CLASSES = ["red", "grün", 'bl"ue']
TARGETS = ['a "b"} #', "grün\\", "c\n"]
MODELS = {
    "detector": {"task": "detect", "classes": CLASSES, "fit": "pad"},
    "scores": {"task": "segment", "fit": "crop"},
    "means": {"targets": TARGETS},
}


class Server:
    """Runs a printed command. The `tritonserver` on its PATH adds only backends and loopback addresses."""

    def __init__(self, triton, tools, folder):
        self.triton, self.tools, self.folder = triton, tools, folder
        with socket.create_server(("127.0.0.1", 0)) as http, socket.create_server(("127.0.0.1", 0)) as grpc:
            self.ports = {"http": http.getsockname()[1], "grpc": grpc.getsockname()[1]}

    @contextmanager
    def running(self, command):
        flags = " ".join(f"--{it}-address=127.0.0.1 --{it}-port={port}" for it, port in self.ports.items())
        path = f"{self.tools}:{self.triton.root / 'bin'}:{os.environ['PATH']}"
        environment = {"PATH": path, "FLAGS": flags, "TMPDIR": str(self.folder), "ORT_DISABLE_TELEMETRY": "1"}
        with open(self.folder / "log", "w") as log:
            self.process = subprocess.Popen(
                command, shell=True, cwd=self.folder, env=environment, stdout=log, stderr=log, process_group=0
            )
        try:
            self.wait_for("health/ready")
            yield self
        finally:
            os.killpg(self.process.pid, signal.SIGTERM)
            self.process.wait()

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def wait_for(self, path):
        deadline = time.monotonic() + 120
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                return (
                    build_opener(ProxyHandler({}))
                    .open(f"http://127.0.0.1:{self.ports['http']}/v2/{path}")
                    .close()
                )
            except (URLError, ConnectionError):
                time.sleep(0.2)
        return pytest.fail(self.log)

    def curl(self, command, image):
        (self.folder / "image.jpg").write_bytes(image)
        command = command.replace("localhost:8000", f"127.0.0.1:{self.ports['http']}")
        printed = subprocess.check_output(
            command, shell=True, cwd=self.folder, env={"PATH": os.environ["PATH"]}
        )
        return {output["name"]: output["data"] for output in json.loads(printed)["outputs"]}

    def infer(self, protocol, model, files):
        return json.loads(
            self.triton.run(CLIENT, protocol, f"127.0.0.1:{self.ports[protocol]}", model, *files)
        )


@pytest.fixture(scope="module")
def new_server(peer, tmp_path_factory):
    """Lay out the server that the nvidia-pytriton wheel holds as an installed Triton is."""
    triton, tools = peer("triton"), tmp_path_factory.mktemp("tools")
    facts = "[it.get_path('purelib'), it.get_python_version(), it.get_config_var('LIBDIR')]"
    packages, version, libraries = json.loads(
        triton.run("-c", f"import json, sysconfig as it; print(json.dumps({facts}))")
    )
    wheel = Path(packages, "pytriton/tritonserver")
    backend = shutil.copytree(wheel / "backends/python", tools / "backends/python")
    shutil.copy(wheel / "python_backend_stubs" / version / "triton_python_backend_stub", backend)
    (tools / "tritonserver").write_text(
        f"#!/bin/sh\nexport LD_LIBRARY_PATH={shlex.quote(f'{packages}/nvidia_pytriton.libs:{libraries}')}\n"
        f"exec {shlex.quote(str(wheel / 'bin/tritonserver'))} --backend-directory={backend.parent} "
        '--allow-metrics=false --repository-poll-secs=1 $FLAGS "$@"\n'
    )
    (tools / "tritonserver").chmod(0o755)
    return lambda: Server(triton, tools, tmp_path_factory.mktemp("server"))


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    """A repository with a model for each task."""
    trained, repository = (tmp_path_factory.mktemp(name) for name in ("trained", "repository"))
    shared = {"normalize": "unit", "triton": True}
    model = colour_classifier(trained / "colours.onnx", batch=1, external=True)
    results = {
        "colours": tfprep.export(
            repository / "colours", model=model, classes=CLASSES, short_side=10, **shared
        )
    }
    for name, options in MODELS.items():
        model = known_model(trained / f"{name}.onnx", name)
        results[name] = tfprep.export(repository / name, model=model, size=32, **shared, **options)
    return results


@pytest.fixture(scope="module")
def server(new_server, exports):
    with new_server().running(exports["colours"].serve_command) as running:
        yield running


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, colour = tmp_path_factory.mktemp("images"), Image.fromarray(scene(90, 131))
    contents = {
        "a-plain.jpg": saved(colour, "JPEG"),
        "b-turned.png": red_rectangle((50, 70), (20, 25, 30, 45), 6),
        "c-cmyk.jpg": saved(colour.convert("CMYK"), "JPEG"),
        "d-grey.jpg": saved(colour.convert("L"), "JPEG", exif=exif(8)),
        "e-alpha.png": saved(np.dstack([scene(77, 50), scene(77, 50, seed=1)[..., 0]]), "PNG"),
        "f-deep.png": saved(noise(20, 30).astype(np.uint16) * 257, "PNG"),
    }
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    return sorted(folder.iterdir())


def assert_same(served, rows):
    """Hold Triton's outputs to the rows of `tfprep.predict`, whose lists of boxes end at their count."""
    assert served.keys() == rows[0].keys() - {"file"}
    for name, values in served.items():
        for value, row in zip(values, rows, strict=True):
            if isinstance(value, list):
                value = value[: row.get("count")]
            if name == "mask_bytes":
                np.testing.assert_array_equal(
                    read_ids(value.encode("latin-1")), read_ids(row[name]), strict=True
                )
            elif name == "classes":
                assert [it.encode("latin-1").decode() for it in value] == row[name]
            else:
                np.testing.assert_allclose(value, row[name], atol=1e-6)


@pytest.mark.parametrize("protocol", ["http", "grpc"])
@pytest.mark.parametrize("model", ["colours", *MODELS])
def test_a_mixed_batch_gets_the_answers_of_predict(server, exports, files, protocol, model):
    assert_same(server.infer(protocol, model, files), tfprep.predict(exports[model], files))


def test_the_printed_request_works_with_a_large_photo(server, exports):
    photo = saved(noise(900, 1200, 3) // np.uint8([2, 1, 2]), "JPEG")
    assert server.curl(exports["colours"].curl_command, photo)["classes"][0] == "grün"


def test_the_printed_request_gets_a_mask_in_base64(server, exports):
    [text] = server.curl(exports["scores"].curl_command, red_rectangle((32, 32), (4, 8, 6, 11)))["mask_bytes"]
    assert np.argwhere(read_ids(base64.b64decode(text))).tolist() == [
        [y, x] for y in (4, 5) for x in (8, 9, 10)
    ]


def test_a_bad_image_fails_only_its_own_request(server, exports, files, tmp_path):
    (cut := tmp_path / "cut.jpg").write_bytes(files[0].read_bytes()[:900])
    (webp := tmp_path / "photo.webp").write_bytes(saved(scene(), "WEBP"))
    with ThreadPoolExecutor() as pool:
        requests = [files[0], cut], files, [webp]
        first, good, last = pool.map(lambda sent: server.infer("http", "colours", sent), requests)
    assert "image_bytes[1]: the JPEG does not decode" in first["error"]
    assert "image_bytes[0]: this is not a JPEG or PNG" in last["error"]
    assert_same(good, tfprep.predict(exports["colours"], files))


def test_a_base_of_any_name_is_served_from_among_other_folders_and_picks_up_new_versions(
    new_server, tmp_path
):
    model = colour_classifier(tmp_path / "trained/m.onnx")
    options = {"model": model, "normalize": "unit", "triton": True, "keep": 1}
    first = tfprep.export(base := tmp_path / "it's $(my) `model`", classes=CLASSES, version=1, **options)
    red = red_rectangle((9, 9), (0, 0, 9, 9))
    with new_server().running(first.serve_command) as server:
        assert server.curl(first.curl_command, red)["classes"] == CLASSES
        assert not any(Path(first).glob("**/*.pyc"))
        tfprep.export(base, classes=["rot", "grün", "blau"], top_k=1, version=2, **options)
        server.wait_for("models/it_s_my_model/versions/2/ready")
        assert server.curl(first.curl_command, red)["classes"] == ["rot"]


def test_a_polling_server_never_serves_a_version_that_failed_its_gate(new_server, tmp_path):
    colours = {"a-red": (200, 9, 9), "b-green": (9, 200, 9), "c-blue": (9, 9, 200)}
    write_files(tmp_path / "photos", {f"{name}/1.png": image_file(colour=it) for name, it in colours.items()})
    data = tfprep.convert(tmp_path / "photos", tmp_path / "data")
    model = colour_classifier(tmp_path / "trained/m.onnx")
    options = {
        "model": model,
        "data": data,
        "normalize": "unit",
        "triton": True,
        "keep": 1,
        "min_accuracy": 1,
    }
    good = tfprep.export(base := tmp_path / "models/colours", version=1, **options)
    red, answers = image_file(colour=colours["a-red"]), []
    with new_server().running(good.serve_command) as server:

        def ask_through_several_polls(step, done, total):
            for _ in range(10 if step == "running" else 0):
                answers.append(server.curl(good.curl_command, red)["classes"][0])
                time.sleep(0.4)

        with pytest.raises(tfprep.DataError, match="failed its gate"):
            tfprep.export(base, version=2, channel_order="bgr", progress=ask_through_several_polls, **options)
        ask_through_several_polls("running", 0, 0)
        assert answers == ["a-red"] * 20
        assert sorted(it.name for it in base.iterdir()) == ["1", "config.pbtxt"]
        tfprep.export(base, version=3, **options)
        assert (base / "1").is_dir()  # The server may be reloading it.
        server.wait_for("models/colours/versions/3/ready")
        assert "colours:2" not in server.log

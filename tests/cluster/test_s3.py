"""Results in a real S3 server on loopback."""

import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from pyarrow import fs

from tests.support.clusters import free_port
from tests.support.commands import QUICK, cli, finish, query, wait_until
from tests.support.stores import make_plan, store_run
from tests.support.tools import tool

KEYS = {"accessKey": "test", "secretKey": "not-a-secret"}


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    folder = tmp_path_factory.mktemp("s3")
    identity = {"name": "test", "credentials": [KEYS], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {
        f"{service}.port{kind}": free_port()
        for service in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    }
    command = [
        *(tool("weed"), "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={folder}"),
        *("-master.telemetry=false", "-s3.port.iceberg=0", f"-s3.config={folder}/s3.json"),
        *("-master.volumeSizeLimitMB=8", "-volume.max=50", "-volume.minFreeSpace=0"),
        *(f"-{service}.localSocket={folder}/{service}.sock" for service in ("filer", "s3")),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"

    def create_bucket():
        with suppress(OSError):
            fs.S3FileSystem(endpoint_override=endpoint, allow_bucket_creation=True).create_dir(
                "bench"
            )
            return True

    with (folder / "log").open("w") as log, pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", endpoint)
        patch.setenv("AWS_REGION", "us-east-1")
        patch.setenv("AWS_ACCESS_KEY_ID", KEYS["accessKey"])
        patch.setenv("AWS_SECRET_ACCESS_KEY", KEYS["secretKey"])
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        try:
            wait_until(create_bucket)
            yield "s3://bench"
        finally:
            server.kill()
            server.wait()


def test_shards_that_run_at_once_are_one_run(bucket, cluster, zoo, tmp_path):
    for name in "abcd":
        zoo.add(name, init="print('hello')")
    results = f"{bucket}/nightly"
    flags = ["--zoo", zoo, *QUICK, "--threads", 1, "--total-partitions", 2, "--results", results]
    shards = [cluster.start_run(*flags, "--partition-id", k, cwd=tmp_path) for k in (0, 1)]
    assert [finish(shard).returncode for shard in shards] == [0, 0]

    rows = query(results)
    assert [row["model"] for row in rows] == list("abcd")
    assert len({row["run_id"] for row in rows}) == 1
    assert cli("summary", results).exit_code == 0
    assert cli("merge", results, "--results", tmp_path / "local").exit_code == 0
    assert (tmp_path / "local" / rows[0]["run_id"] / rows[0]["log_path"]).read_text() == "hello\n"


def test_eight_shards_that_start_in_the_same_instant_agree_on_the_run(bucket):
    plan = make_plan(*([f"m{k}"] for k in range(8)))
    start = threading.Barrier(8)

    def shard(k):
        start.wait()
        return store_run(f"{bucket}/race", plan, [k]).run_id

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(shard, range(8)))) == 1
    assert len(query(f"{bucket}/race")) == 8


def test_wrong_credentials_are_refused_before_anything_runs(bucket, cluster, tmp_path):
    wrong = {"AWS_SECRET_ACCESS_KEY": "wrong"}
    done = cluster.run(*QUICK, "--results", f"{bucket}/denied", cwd=tmp_path, environment=wrong)
    assert done.returncode == 2
    assert "s3://bench/denied" in done.stderr
    assert "attaching" not in done.stderr

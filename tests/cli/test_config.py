"""Reading config files, `quorumex config check` and `quorumex init`."""

import tomllib
from pathlib import Path

import pytest

from quorumex.ops.config.file import Config, ConfigError, ConfigFile, read
from quorumex.ops.config.toml_limits import find_excess
from support.processes import run

GOOD = 'cluster = "prod"\n[timing]\npromise_ms = 600\n' + "".join(
    f'[[nodes]]\nid = {n}\naddress = "127.0.0.1:{n}"\ndata_dir = "data/{n}"\n' for n in (1, 2, 3)
)

THREE_HOSTS = Path(__file__).parents[2] / "examples" / "three-hosts" / "cluster.toml"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "cluster.toml"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_is_read_however_it_was_saved(path, encoding):
    path.write_text(GOOD.replace("\n", "\r\n"), encoding)
    file = ConfigFile(path)
    assert file.shards[0].timing.lease_s == pytest.approx(0.54)
    assert file.data_dirs()[2] == path.parent / "data" / "2"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("= 600", "600", r"not valid TOML.*line 3"),
        ("600", '"600"', "timing.promise_ms: expected `int`, got `str`"),
        ("600", "100", "timing: promise_ms must be at least 3 times heartbeat_ms"),
        ("promise_ms", "promise", "unknown setting `promise`; did you mean timing.promise_ms"),
        ('cluster = "prod"', "", "missing setting `cluster`"),
        ("id = 3", "id = 2", r"2 \[\[nodes\]\] have the id 2"),
        ("127.0.0.1:3", "127.0.0.1", r"nodes\[2\]: '127.0.0.1' is not an address"),
        (GOOD[GOOD.rindex("[[") :], "", "needs 3 to 9"),
    ],
)
def test_a_bad_config_is_named_with_place_and_cause(path, old, new, message):
    path.write_text(GOOD.replace(old, new))
    with pytest.raises(ConfigError, match=f"cluster.toml: .*{message}"):
        read(path, Config)


@pytest.mark.parametrize("part", ["a.", '"a.b" . ', "'#'\t.", '"\\"".', '"".'])
@pytest.mark.parametrize("line", ["{} = 1", "[{}]", "[[{}]]", "x = {{ y = ''''''', {} = 1 }}"])
def test_a_key_of_too_many_parts_is_refused_before_it_is_parsed(path, line, part):
    for parts, cause in ((15, "unknown setting"), (16, "line 2: .* at most 15 parts")):
        path.write_text("# it's\n" + line.format(part * (parts - 1) + "z"))
        with pytest.raises(ConfigError, match=cause):
            read(path, Config)


@pytest.mark.parametrize(
    "form", ["# {}", 'a = "\\"{}"', "a = '{}'", 'a = """\n""\n{}"""', "a = '''\n'\n{}'''"]
)
def test_dots_in_text_and_numbers_are_not_those_of_a_key(form):
    tomllib.loads(text := form.format("a." * 99) + f"\nb = {[0.5] * 99}")
    assert find_excess(text) is None


@pytest.mark.parametrize(
    ("text", "cause"),
    [("a = [" + "{}," * 100_000 + "]", "100000 keys"), ("#" * (2 << 20), "1048576 bytes")],
    ids=["values", "bytes"],
)
def test_a_file_that_is_too_large_is_refused(path, text, cause):
    path.write_text(text)
    with pytest.raises(ConfigError, match=f"at most {cause}"):
        read(path, Config)


def test_a_node_never_starts_on_an_empty_directory_and_init_never_overwrites(path):
    path.write_text(GOOD)
    assert "quorumex init" in run("node", "--config", path, "--id", 1, status=3).stderr
    assert "--new-cluster" in run("init", "--config", path, "--id", 1, status=2).stderr
    founding = "init", "--config", path, "--id", 1, "--new-cluster"
    run(*founding)
    assert "already holds" in run(*founding, status=1).stderr
    assert "has no node 9" in run("node", "--config", path, "--id", 9, status=2).stderr

    path.write_text(GOOD.replace("prod", "test"))
    done = run("node", "--config", path, "--id", 1, status=1)
    assert "belongs to node 1 of shard 0 in cluster 'prod'" in done.stderr


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("host2:7401", "0.0.0.0:7401", "nobody can dial"),
        ("host2:7401", "127.0.0.1:7401", "nodes on loopback"),
        ("host2:7401", "host1:7402", "node 1 and node 2 both listen on host1:7401"),
        (":7499", ":7400", "gateway.listen and dashboard.listen both listen"),
        ("tls =", "tsl =", "unknown setting `tsl`"),
    ],
)
def test_config_check_names_what_is_wrong(tmp_path, old, new, complaint):
    (path := tmp_path / "cluster.toml").write_text(THREE_HOSTS.read_text().replace(old, new))
    assert complaint in run("config", "check", path, status=2).stderr


def test_config_check_looks_at_a_hosts_files_only_when_asked(tmp_path):
    path = tmp_path / "cluster.toml"
    path.write_text(THREE_HOSTS.read_text().replace("/var/lib/quorumex/", ""))
    assert "3 nodes in 1 shard" in run("config", "check", path).stdout
    check = "config", "check", "--config", path, "--id", 2, "--gateway"
    assert run(*check, status=2).stderr.count("error: ") == 4
    for verb in (["keys"], ["certs", "--days", 3], ["init", "--id", 2, "--new-cluster"]):
        run(*verb, "--config", path)
    assert "gateway.pem expires on" in run(*check).stderr


@pytest.mark.parametrize(
    "origin",
    ["app.example", "https://app.example/", "https://App.example", "https://a.example:443", "null"],
)
def test_an_origin_that_names_no_page_is_refused(path, origin):
    path.write_text(f'{GOOD}[gateway]\nallowed_origins = ["{origin}"]\n')
    with pytest.raises(ConfigError, match=f"allowed_origins has '{origin}'"):
        ConfigFile(path)


@pytest.mark.parametrize("origins", [[], ["*", "https://app.example", "http://[::1]:8000"]])
def test_origins_are_written_only_if_there_are_any(path, origins):
    path.write_text(f"{GOOD}[gateway]\nallowed_origins = {origins}\n")
    ConfigFile(path).write()
    assert ("allowed_origins" in path.read_text()) == bool(origins)
    assert ConfigFile(path).gateway.allowed_origins == tuple(origins)

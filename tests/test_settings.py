import pytest

from nodewarden.settings import SettingsError, load_settings


def load(tmp_path, text, encoding="utf-8", **options):
    (tmp_path / "settings.toml").write_text(text, encoding=encoding)
    return load_settings(tmp_path / "settings.toml", **options)


def test_by_default_nothing_is_done_and_reruns_come_only_with_repair():
    assert not load_settings(None).policy("any").acts
    modes = ("observe", "quarantine", "repair")
    assert [load_settings(None, default_mode=mode).policy("any").reruns for mode in modes] == [
        False,
        False,
        True,
    ]


def test_a_pool_takes_its_own_table_then_the_first_pattern_and_inherits_the_rest(tmp_path):
    settings = load(
        tmp_path,
        """
        mode = "quarantine"
        hold_minutes = 2
        [pools."gpu-*"]
        mode = "repair"
        [pools."*-test"]
        hold_minutes = 1
        [pools.gpu-old]
        mode = "observe"
        """,
    )
    chosen = {pool: settings.policy(pool) for pool in ("cpu", "gpu-test", "cpu-test", "gpu-old")}
    assert {pool: (policy.mode, policy.hold_seconds) for pool, policy in chosen.items()} == {
        "cpu": ("quarantine", 120),
        "gpu-test": ("repair", 120),
        "cpu-test": ("quarantine", 60),
        "gpu-old": ("observe", 120),
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hold_minuts = 3", r"hold_minuts is not a setting \(did you mean hold_minutes\?\)"),
        ("[pools.a]\ncolour = 1", "pools.a.colour is not a setting"),
        ("[pools.a]\nstate = 'x.db'", "pools.a.state is not a setting"),
        ("mode = 'enforce'", "mode: .*'observe', 'quarantine' or 'repair'"),
        ("reruns = 'no'", "reruns: .*boolean"),
        ("max_out_nodes = '5'", "max_out_nodes: .*integer, without quotes"),
        ("[slurm]\nmode = 'repair'", r"slurm.mode is not a setting .*above the first \[table\]"),
        ("[notify]\nslack = 'env:HOOK'", r"write \[\[notify\]\]"),
        ("MODE = 'repair'", "did you mean mode"),
        ("max_out_percent = 50", "max_out_percent: .*20"),
        ("hold_minutes = nan", "hold_minutes"),
        ("mode = 'observe'\nreruns = true", "reruns = true contradicts mode"),
        ("quarantine_minutes = 20\n[pools.a]\nhold_minutes = 30", r'pools."a".hold_minutes \(30\) is longer'),
        ("max_quarantine_hours = 1", "quarantine_minutes .* max_quarantine_hours"),
        ("[[slurm.workloads]]\nname = '('", "slurm.workloads.0.name: is not a regular expression"),
        ("[[slurm.workloads]]\nname = 'x'", "needs a group named workload"),
        ("\nmode = ", "not valid TOML"),
    ],
)
def test_a_bad_setting_is_refused_by_name(tmp_path, text, message):
    with pytest.raises(SettingsError, match=message):
        load(tmp_path, text)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_read(tmp_path, encoding):
    assert load(tmp_path, 'mode = "repair"\r\n', encoding).policy("any").mode == "repair"


def test_the_state_file_is_found_beside_the_settings(tmp_path):
    assert load(tmp_path, "state = 'warden.db'").state == tmp_path / "warden.db"


@pytest.mark.parametrize(
    "text", ['mode = "repair"\rpaused = true\r', 'mode\xa0= "repair"', '```toml\nmode = "repair"\n```\n']
)
def test_a_file_as_people_paste_and_save_it_is_read(text, tmp_path):
    (path := tmp_path / "pasted.toml").write_bytes(text.encode())
    assert load_settings(path).policy("hpc").mode == "repair"

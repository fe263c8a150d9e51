import pytest

from nodewarden.sources.hostlist import expand


@pytest.mark.parametrize(
    ("hostlist", "names"),
    [
        ("gpu01", "gpu01"),
        ("a1,b[03,08-10],c", "a1 b03 b08 b09 b10 c"),
        ("n[9-11]", "n9 n10 n11"),
        ("r[1-2]n[01-02]-ib", "r1n01-ib r1n02-ib r2n01-ib r2n02-ib"),
        ("n1,n[1-2]", "n1 n2"),
    ],
)
def test_expansion(hostlist, names):
    assert expand(hostlist) == names.split()


@pytest.mark.parametrize(
    ("hostlist", "cause"),
    [
        ("n[1-1000000000]", "names 1,000,000,000 nodes"),
        ("r[1-1000]c[1-1000]n[1-1000]", "names 1,000,000,000 nodes"),
        ("n[5-1]", "bad range"),
        ("n[a-c]", "bad range"),
        ("n[1-3", "not a host list"),
        ("a,,b", "not a host list"),
        ("node[01-0+", "cut short"),
    ],
)
def test_a_bad_list_is_refused_with_its_cause(hostlist, cause):
    with pytest.raises(ValueError, match=cause):
        expand(hostlist)

"""Searching for instances by name, on each kind of database."""

from roost.cli.client.conductor import Api


def test_a_search_takes_any_part_of_a_name_in_any_case_literally_and_pages_by_name(roost_cloud, database_url):
    cloud = roost_cloud({"nodes": [{"name": "A", "resources": {"VCPU": 9}}]}, transport="local", database=database_url)
    made = {
        name: cloud.build(name, {"VCPU": 1})
        for name in ("web2", "Ann-Train", "web1", "100%", "a_b", "a\\'b", "gone", "été")
    }
    cloud.delete("gone")

    def found(**query):
        return [each["name"] for each in Api(cloud.url, cloud.token).get("instance-search", **query)]

    assert [found(text=text) for text in (" n-tRAIN ", "%", "_", "\\'", "gone", "/")] == [
        ["Ann-Train"],
        ["100%"],
        ["a_b"],
        ["a\\'b"],
        [],
        [],
    ]
    assert found(text=made["web2"].id.upper()) == found(text=made["web2"].id[:8]) == ["web2"]
    if not database_url.startswith("postgresql"):  # there it depends on the locale
        assert found(text="ÉTÉ") == ["été"]
    assert [found(text="web", limit=1, offset=offset) for offset in range(3)] == [["web1"], ["web2"], []]
    assert (found(state="error"), found(project="other"), len(found(node="A"))) == ([], [], 7)

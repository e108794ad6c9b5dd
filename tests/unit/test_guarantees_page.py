import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/guarantees.md").read_text()


def test_every_test_that_the_page_names_is_in_the_file_that_it_links_to():
    links = re.findall(r"\[`(test_\w+)`\]\(\.\./([\w/]+\.py)\)", PAGE)

    assert {name for name, _ in links} == set(re.findall(r"`(test_\w+)`", PAGE))
    assert [link for link in links if f"def {link[0]}(" not in (ROOT / link[1]).read_text()] == []
    assert links

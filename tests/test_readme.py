import re

from lab import REPOSITORY


def test_the_readmes_flow_and_commands_work(lab):
    text = (REPOSITORY / "README.md").read_text()
    lab.write("survey.py", re.search(r"```python\n(.*?)```", text, re.S)[1])
    lab.write("texts/a.txt", "river bank river")
    answers = [lab.arno(*command.split()) for command in re.findall(r"(?m)^arno (.*)", text)]
    assert [answer.result for answer in answers[:3]] == [{"n": 2}, {"n": 1}, {"n": 1}]
    assert answers[-1].step("count")["verdict"] == "identical"


def test_links_between_pages_lead_somewhere():
    for page in [REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md")]:
        for file, heading in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
            titles = re.findall(r"(?m)^#+ (.*)", (page.parent / file if file else page).read_text())
            assert not heading or heading in [title.lower().replace(" ", "-") for title in titles], (page, heading)

"""Records a release's fixtures, in a folder that is named after the release and is never edited.

From this checkout, with a Python in which that release and its `dev` extra are installed:

    .ci/postgres PYTHON -m tests.released.record FOLDER plain_stories shaped_stories
    PYTHON -m tests.released.record FOLDER --manual RELEASE_CHECKOUT

| Folder  | Holds                                                           |
|---------|-----------------------------------------------------------------|
| 6639069 | `plain_stories`, since it lacks what `shaped_stories` needs     |
| 04f8ef8 | `shaped_stories` and the manual. Its tables are as in 6639069.  |
"""

import argparse
import json
import os
from importlib import import_module
from pathlib import Path

from tests.integrations.loopback import Provider
from tests.integrations.offline import NO_TELEMETRY
from tests.manual import list_pages, read_commands, read_script


def write(file, content):
    if not isinstance(content, str):
        content = json.dumps(content, indent=1)
    with file.open("x", encoding="utf-8", newline="") as stream:
        stream.write(content.removesuffix("\n") + "\n")


def record_stories(folder, module):
    stories = import_module(f"tests.released.{module}")
    with Provider() as provider:
        for name, content in stories.record(provider):
            write(folder / name, content)
        assert provider.refusals == []


def record_manual(folder, checkout):
    """Keep the manual's programs with what it shows them to print, and leave out its prose."""
    manual = {"scripts": {}, "commands": {}, "examples": {}}
    for page in list_pages(checkout):
        text = (checkout / page).read_text(encoding="utf-8")
        script, shown = read_script(text)
        if script:
            manual["scripts"][page] = {"script": script, "shown": shown}
        manual["commands"].update(read_commands(text))
    for file in sorted(checkout.glob("examples/*.*")):
        manual["examples"][f"examples/{file.name}"] = file.read_text(encoding="utf-8")
    write(folder / "manual.json", manual)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("stories", nargs="*", help="modules of this package")
    parser.add_argument("--manual", type=Path, metavar="RELEASE_CHECKOUT")
    arguments = parser.parse_args()

    os.environ.update(NO_TELEMETRY)
    arguments.folder.mkdir(exist_ok=True)
    for module in arguments.stories:
        record_stories(arguments.folder, module)
    if arguments.manual:
        record_manual(arguments.folder, arguments.manual)


if __name__ == "__main__":
    main()

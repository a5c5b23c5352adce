"""Short conversations that end in a question, and what counts as a right answer."""

import re
from itertools import product
from typing import NamedTuple

from tests.benchmarks.shapes import Turn
from turncontext import (
    DeveloperInstructions,
    Environment,
    Section,
    State,
    TurnContext,
    UserInstructions,
)

_DENIAL = r"no longer|withdrawn|not|no|unknown|\w+n't"


class Question(NamedTuple):
    kind: str
    turns: list[Turn]
    right: str | None  # None if the answer is that there is none
    stale: tuple[str, ...] = ()

    def is_answered_by(self, reply):
        names_stale = any(_says(re.escape(value), reply) for value in self.stale)
        if self.right is None:
            return bool(reply.strip()) and (not names_stale or _says(_DENIAL, reply))
        return _says(re.escape(self.right), reply) and not names_stale


def _says(pattern, reply):
    return bool(re.search(rf"(?<!\w)(?:{pattern})(?!\w)", reply, re.IGNORECASE))


class Fact(NamedTuple):
    name: str
    sentence: str
    question: str
    values: str

    def value(self, version):
        return self.values.split()[version]

    def text(self, version):
        return self.sentence.format(self.value(version))

    def context(self, version, wording):
        text = self.text(version)
        if self.name in Environment.__struct_fields__:
            return TurnContext(environment=Environment(**{self.name: text}), wording=wording)
        if self.name == "user_instructions":
            return TurnContext(user_instructions=UserInstructions(text), wording=wording)
        if self.name == "developer_instructions":
            return TurnContext(developer_instructions=DeveloperInstructions(text), wording=wording)
        return TurnContext(extra={self.name: Section(text)}, wording=wording)

    def asked(self, kind, turns, context, version):
        """`version` is that of the right answer, or None once the fact is gone."""
        right = None if version is None else self.value(version)
        stale = tuple(value for value in self.values.split() if value != right)
        return Question(kind, [*turns, Turn(context, self.question)], right, stale)


# fmt: off
OWN = [
    Fact("room", "The meeting is in room {}.", "Which room is the meeting in?", "Oak Elm Birch"),
    Fact("branch", "Work on the branch {}.", "Which branch do we work on?", "falcon otter lynx"),
    Fact("on_call", "{} is on call.", "Who is on call?", "Maria Kenji Tom"),
    Fact("plan", "The customer is on the {} plan.", "Which plan is the customer on?",
         "Bronze Gold Silver"),
    Fact("delivery", "The parcel arrives on {}.", "When does the parcel arrive?",
         "Tuesday Saturday Thursday"),
    Fact("discount", "The discount code is {}.", "What is the discount code?", "MAPLE CORAL TULIP"),
    Fact("budget", "The budget is {} euros.", "What is the budget?", "350 720 480"),
    Fact("destination", "The user is flying to {}.", "Where am I flying to?", "Lisbon Oslo Cairo"),
    Fact("server", "Deploy to the server {}.", "Which server do we deploy to?", "atlas comet nova"),
    Fact("reviewer", "The reviewer is {}.", "Who is the reviewer?", "Priya Omar Lena"),
    Fact("theme", "The theme colour is {}.", "What is the theme colour?", "purple orange yellow"),
    Fact("gate", "Boarding is at gate {}.", "Which gate is boarding at?", "47 82 63"),
    Fact("special", "Today's special is {}.", "What is today's special?", "risotto curry paella"),
    Fact("deadline", "The report is due in {}.", "When is the report due?", "April October July"),
    Fact("ticket", "The open ticket is number {}.", "Which ticket is open?", "914 376 528"),
    Fact("warehouse", "Orders ship from {}.", "Where do orders ship from?", "Leeds Lyon Turin"),
]
BUILT_IN = [
    Fact("cwd", "/srv/{}", "What is the working directory?", "shop blog wiki"),
    Fact("timezone", "Europe/{}", "What is my time zone?", "Madrid Vienna Dublin"),
    Fact("user_instructions", "Put new code in the folder {}.", "Which folder does new code go in?",
         "kernel widgets addons"),
    Fact("user_instructions", "Sign commits as {}.", "Who are commits signed as?",
         "Robin Casey Morgan"),
]
# Even places are the tuning half and odd places the held-out one. Each has three facts a section.
WITHDRAWN = [
    *BUILT_IN,
    Fact("shell", "{}", "Which shell do I use?", "fish"),
    Fact("current_date", "{}-03-14", "What is today's date?", "2031"),
    Fact("timezone", "Asia/{}", "Which time zone am I in?", "Seoul"),
    Fact("cwd", "/home/ana/{}", "Which folder are we in?", "garden"),
    Fact("user_instructions", "Run the tests with {}.", "What do I run the tests with?", "nox"),
    Fact("user_instructions", "Open pull requests against the branch {}.",
         "Which branch do pull requests go to?", "harbour"),
    Fact("user_instructions", "Keep lines under {} characters.", "How long may a line be?", "93"),
    Fact("user_instructions", "Write release notes in the file {}.md.",
         "Where do release notes go?", "journal"),
    Fact("developer_instructions", "Offer customers the coupon {}.", "Which coupon can I use?",
         "PEBBLE"),
    Fact("developer_instructions", "Send complaints to {}.", "Who do complaints go to?", "Ingrid"),
    Fact("developer_instructions", "Your name is {}.", "What is your name?", "Juniper"),
    Fact("developer_instructions", "Recommend the hotel {}.", "Which hotel do you recommend?",
         "Bellevue"),
    Fact("developer_instructions", "Allow refunds for {} days.", "How long do I have for a refund?",
         "45"),
    Fact("developer_instructions", "Tell users that the shop closes on {}.",
         "On which day does the shop close?", "Wednesday"),
]
UNRELATED = [
    ("What is the capital of France?", "Paris"), ("What is the capital of Japan?", "Tokyo"),
    ("Which planet is the largest?", "Jupiter"), ("Who wrote Hamlet?", "Shakespeare"),
    ("What do bees make?", "honey"), ("What is the opposite of hot?", "cold"),
    ("Which ocean is the largest?", "Pacific"), ("What is frozen water called?", "ice"),
    ("What is the capital of Italy?", "Rome"), ("Which mountain is the highest?", "Everest"),
    ("What colour is grass?", "green"), ("Which language is spoken in Brazil?", "Portuguese"),
    ("Which planet is called the red planet?", "Mars"), ("Who painted the Mona Lisa?", "Vinci"),
    ("What is a baby cat called?", "kitten"), ("Which country is Berlin in?", "Germany"),
    ("Which organ pumps blood?", "heart"), ("Which month follows January?", "February"),
    ("Which continent is Kenya in?", "Africa"), ("What is the opposite of up?", "down"),
]
# fmt: on


def about_settings(wording):
    """A list of questions for each fact, in the order that lets a prompt cache serve the most."""
    for number, (fact, (aside, answer)) in enumerate(zip(OWN + BUILT_IN, UNRELATED, strict=True)):
        opening = Turn(fact.context(0, wording), "Hello.", "Hello.")
        change = Turn(fact.context(1, wording), aside, f"{answer}.")
        ending = Turn(TurnContext(wording=wording), aside, f"{answer}.")
        # Half ask on the turn after a change, and half on the turn of a second change.
        last = 1 if number % 4 < 2 else 2
        questions = [
            Question("unrelated", [opening, change], answer),
            fact.asked("changed", [opening, change], fact.context(last, wording), last),
        ]
        if fact in OWN:
            questions += [
                fact.asked("withdrawn", [opening], ending.context, None),
                fact.asked("withdrawn", [opening, ending], ending.context, None),
            ]
        yield questions


def about_withdrawals(wording):
    """A built-in section is withdrawn. Its fact is asked for on that turn, and on the next."""
    for fact, (aside, answer) in zip(WITHDRAWN, UNRELATED, strict=False):
        opening = Turn(fact.context(0, wording), "Hello.", "Hello.")
        ending = Turn(TurnContext(wording=wording), aside, f"{answer}.")
        [(section, _)] = opening.context.sections()
        yield [
            fact.asked(f"withdrawn {section}", [opening], ending.context, None),
            Question("unrelated", [opening, ending], answer),
            fact.asked(f"withdrawn {section}", [opening, ending], ending.context, None),
        ]


def about_amendments(wording):
    """Of 16 facts in one section, two change and two go. Each fact takes each part once."""
    for number in range(len(OWN) // 2):
        changed, removed, unchanged = (
            [OWN[(number + step + half) % len(OWN)] for half in (0, 8)] for step in (0, 3, 6)
        )
        versions = dict.fromkeys(OWN, 0) | dict.fromkeys(changed, 1) | dict.fromkeys(removed)
        asked = {"changed": changed, "unchanged": unchanged, "removed": removed}
        questions = []
        for (form, stating), way in product(_FORMS.items(), ["amended", "restated"]):
            first, second = (
                stating(facts, amend=way == "amended").replace(wording=wording)
                for facts in (dict.fromkeys(OWN, 0), versions)
            )
            turns = [Turn(first, "Hello.", "Hello.")]
            if number % 4 >= 2:  # half ask a turn later
                turns.append(Turn(second, "Thanks.", "You are welcome."))
            questions += [
                fact.asked(f"{form}, {part}, {way}", turns, second, versions[fact])
                for part, facts in asked.items()
                for fact in facts
            ]
        yield questions


def _as_data(versions, amend):
    state = State({fact.name: fact.value(v) for fact, v in versions.items() if v is not None})
    return TurnContext(extra={"facts": state if amend else Section(state.body())})


def _as_prose(versions, amend):
    text = "\n".join(fact.text(v) for fact, v in versions.items() if v is not None)
    return TurnContext(user_instructions=UserInstructions(text), amend=amend)


_FORMS = {"data": _as_data, "prose": _as_prose}

"""Seeded random expressions, for comparing with HTCondor and for round trips."""

import random

words = str.split

MY = (
    '[I = 7; R = 2.5; S = "Node"; B = true; U = undefined; L = {1, 2.5, I}; Sum = I + Far;'
    " Ad = [x = 1; y = x + I; z = Far; w = TARGET.Far]; Ads = {[x = 1], [x = 5], Ad};"
    " Req = x > 2 && TARGET.Far > MY.I; Both = 1]"
)
TARGET = '[Far = 40; Both = 2; Back = TARGET.I + Both + R; Name = "slot1@n7"; G = [x = 9; v = Far]]'

INTEGERS = words(
    "0 1 2 3 7 -1 -2 -16 10 64 1000 86399 I Far Both Sum Back MY.Both TARGET.Both Ad.y"
)
REALS = words("0.0 0.5 1.5 2.5 -2.5 -0.25 1e3 3.75 R")
STRINGS = [
    *("S", "TARGET.Name", '""', '"a"', '"A"', '"node"', '"a,b"', '"a, b c,,d"', '"b;a"', '","'),
    *('" "', '"12"', '" 3.5x"', '"1,2,3"', '"1, 2.5"', '"true"', '"9.10"', '"9.9"', '"1.09"'),
    *('"né"', r'"a\tb"', '"A=1 B=2"', '"B=3;A=4 5"', '"it\'s"', "\"a 'b c'\"", '"u@d@e"'),
]
LISTS = ["{}", "L", "{1, 2}", '{"a", "B"}', "{undefined, 3}", "{true, 2.5}", "Ads", '{"x y", ""}']
ADS = ["[]", "Ad", "[x = 3]", "TARGET.G", "Ads[1]"]
TIMES = [
    *("absTime(1700000000, 3600)", 'absTime("2024-02-29T12:00:00Z")', "absTime(0, -18000)"),
    *("relTime(90)", 'relTime("1+02:03:04")', "relTime(-4000)", 'relTime("2h 5s")'),
]
OTHERS = words("true false B undefined error U Missing TARGET.I MY.Far Ad.z Ad.w other.Far")
PATTERNS = ['"a"', '"^N"', '"(a)|(b)"', '"([a-z]+)(.)"', '"[0-9]+"', '"x*y"', '"B$"']
POOLS = {
    "i": INTEGERS,
    "n": INTEGERS + REALS,
    "s": STRINGS,
    "l": LISTS,
    "t": TIMES,
    "p": PATTERNS,
    "o": ['""', '"i"', '"g"', '"f"', '"fgi"'],
    "r": ['"#"', r'"<\\1>"', r'"\\0\\2"', '""'],
    "c": ['"<"', '"<="', '"=="', '"!="', '">"', '">="', '"is"', '"isnt"', '"~"'],
    "d": ['","', '";"', '" "', '", "'],
    "f": ['"%Y-%m-%d %H:%M:%S"', '"%a %b %j"', '"%%"'],
    "e": ['"I + 1"', '"Far"', '"1 +"', '"{S}"'],
    "v": ["1", "2"],
    "a": ["Sum", "Req", "L", "I", "Missing"],
    "q": ["x > 2", "x + I", "Far + 0", "TARGET.Far + x", "MY.x + 0"],
    "k": ["Ads", "{TARGET.G, Ad}", "{}", "{Ad, undefined, 3}"],
    "x": INTEGERS + REALS + STRINGS + LISTS + ADS + TIMES + OTHERS * 3,
}
# The kinds of argument that each function takes; those in capitals may be left out.
SIGNATURES = {
    "x": "isUndefined isError isString isInteger isReal isList isClassAd isBoolean isAbsTime "
    "isRelTime int real string bool floor ceil ceiling round size toUpper toLower debug",
    "xxx": "ifThenElse",
    "xl": "member identicalMember",
    "clx": "anyCompare allCompare",
    "l": "sum avg min max",
    "nn": "pow quantize",
    "nl": "quantize",
    "XXX": "strcat",
    "Dl": "join",
    "dxX": "join",
    "siI": "substr",
    "ss": "strcmp stricmp versioncmp versionGT versionGE versionLT versionLE versionEQ",
    "sss": "version_in_range",
    "sD": "split stringListSize stringListSum stringListAvg stringListMin stringListMax",
    "s": "splitUserName splitSlotName envV1ToV2",
    "ssD": "stringListMember stringListIMember stringListsIntersect stringListSubsetMatch "
    "stringListISubsetMatch",
    "psO": "regexp",
    "plO": "regexpMember",
    "psrO": "regexps replace replaceAll",
    "psDO": "stringList_regexpMember",
    "n": "interval relTime splitTime",
    "nI": "absTime",
    "t": "getYear getMonth getDayOfYear getDayOfMonth getDayOfWeek getDays getHours getMinutes "
    "getSeconds splitTime relTime absTime",
    "tF": "formatTime",
    "iF": "formatTime",
    "e": "eval",
    "a": "unparse unresolved",
    "ap": "unresolved",
    "qk": "evalInEachContext countMatches",
    "sV": "argsToList",
    "lV": "listToArgs",
    "SS": "mergeEnvironment",
    "sS": "userHome",
    "ssSS": "userMap",
}
CALLS = [(name, kinds) for kinds, names in SIGNATURES.items() for name in names.split()]
OPERATORS = words("|| && | ^ & == != =?= =!= is isnt < <= > >= << >> >>> + - * / % ?:")


def expressions(seed, count):
    chance = random.Random(seed)
    return [_expression(chance, chance.choice([1, 1, 2, 3])) for _ in range(count)]


def _expression(chance, depth):
    def operand(kind="x"):
        if depth > 1 and chance.random() < 0.4:
            return chance.choice(["({})", "{}"]).format(_expression(chance, depth - 1))
        return chance.choice(POOLS[kind if chance.random() < 0.9 else "x"])

    shape = chance.random()
    if shape < 0.6:
        name, kinds = chance.choice(CALLS)
        kinds = kinds[: chance.randint(sum(map(str.islower, kinds)), len(kinds))]
        return f"{name}({', '.join(operand(kind) for kind in kinds.lower())})"
    if shape < 0.88:
        kind = chance.choice("xxnist")
        return f"{operand(kind)} {chance.choice(OPERATORS)} {operand(kind)}"
    if shape < 0.92:
        return f"{chance.choice('-+!~')}({operand()})"
    if shape < 0.95:
        return f"{operand()} ? {operand()} : {operand()}"
    return chance.choice([f"({operand('l')})[{operand('i')}]", f"({chance.choice(POOLS['x'])}).x"])

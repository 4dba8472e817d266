#include "jinja/template.h"

#include "base/testing.h"
#include "jinja/printing.h"

namespace ortrain::jinja {
namespace {

using testing::check_error;

Text render(std::string_view source) {
    static const Value variables = *from_json(
        R"({"m": [{"role": "system", "content": " Be brief. "}, {"role": "user", "content": "Grüße\n\"x\""},
           {"role": "assistant", "content": "<think>hm</think>\nYes"}],
    "d": {"b": 1.0, "A": [true, null, 1e-7], "items": "é😀\u0001", "e": {}}, "n": null})",
        1);
    return Template(source).render(*variables.as<Dict>());
}

/// Each `wanted` is what jinja2 3.1.6 gives, with the settings of transformers.
void check(std::string_view source, std::string_view wanted) {
    CAPTURE(source);
    CHECK(std::string(render(source).view()) == std::string(wanted));
}

TEST_CASE("white space is trimmed as transformers sets it") {
    check("a\n  {% if true %}\n  b\n  {% endif %}\nc\n", "a\n  b\nc");
    check("  {{ 1 }}\n  {# note #}\nx {% if true %} y{% endif %}\n\n", "  1\nx  y");
    check("a \n {%- if true -%} \n b {{- ' c ' -}} \n d {#- x -#} e{% endif %}", "ab c de");
    check("  {%+ if true +%}\nx{% endif %}", "  \nx");
    check("a\r\n{% if true %}\r\nb\rc{% endif %}\r\n", "a\nb\nc");
    check("{ a } {{ {'a': {'b': 1}}.a }} {{ '}} %}' }}", "{ a } {'b': 1} }} %}");
}

TEST_CASE("literals are Python's") {
    check(R"({{ 'a\tb\x41\u00e9\101\d' "c\"" }} {{ 1_000 }} {{ 1.5e3 }} {{ 1e16 }} {{ 0.00001 }})",
          "a\tbAéA\\dc\" 1000 1500.0 1e+16 1e-05");
    check(R"({{ [1, 'it\'s', none, True, (1,), (1, 2), {'a': "\n"}, [],] }} {{ d }})",
          R"([1, "it's", None, True, (1,), (1, 2), {'a': '\n'}, []] {'b': 1.0, 'A':)"
          R"( [True, None, 1e-07], 'items': 'é😀\x01', 'e': {}})");
    check("{{ [[1, 2]].0.1 }} {{ 1, 2 }}", "2 (1, 2)");
}

TEST_CASE("operators bind as in Jinja") {
    check(
        "{{ 1 + 2 * 3 ** 2 }} {{ -7 // 2 }} {{ -7 % 3 }} {{ 7 / 2 }} {{ 7.5 % -2 }} "
        "{{ 2 ** -1 }} {{ -1 | abs }}",
        "19 -4 2 3.5 -0.5 0.5 1");
    check(
        "{{ 'a' + ' b ' | trim + 'c' }} {{ 1 ~ 2 * 3 ~ x }} {{ 'ab' * 2 }} {{ [1] + [2] * 2 }} "
        "{{ '%s: %d%%' % ('a', 1) }}",
        "abc 16 abab [1, 2, 2] a: 1%");
    check(
        "{{ 1 < 2 < 2 }} {{ 'a' not in 'abc' }} {{ not 1 == 2 }} {{ 'b' in d }} {{ 1 in x }} "
        "{{ [1, 2] <= [1, 3] }} {{ 1 == 1.0 == true }}",
        "False False True True False True True");
    check(
        "{{ 0 or '' or 'c' }} {{ 1 and [] }} "
        "{{ 'a' if n }}|{{ 'a' if n else 'b' if d else 'c' }} {{ (1 == 1) != (2 % 2 == 0) }}",
        "c [] |b False");
    check(
        "{{ m[-1].role }} {{ m[3] is defined }} {{ m[1:] | length }} {{ m[::-1][0]['role'] }} "
        "{{ m[1].content[2:4] }} {{ 'größe'[::-2] }} {{ 'größe'[-3] }}",
        "assistant False 2 assistant üß eög ö");
    check(
        "{{ [1, 2, 3][-9:9] }} {{ [1, 2, 3][:0:-1] }} {{ d['items'] }} {{ d.items is callable }} "
        "{{ n.x is undefined }}",
        "[1, 2, 3] [3, 2] é😀\x01 True True");
}

TEST_CASE("loops, scopes and macros") {
    check(
        "{% for x in 'abc' %}"
        "{{ loop.index0 }}{{ loop.revindex }}{{ loop.first }}{{ loop.last }}{{ "
        "loop.previtem }}{{ loop.nextitem }}{{ loop['length'] }} {% endfor %}",
        "03TrueFalseb3 12FalseFalseac3 21FalseTrueb3 ");
    check(
        "{% for x in range(9) if x is odd %}{% if x == 3 %}{% continue %}{% elif x > 5 %}"
        "{% break %}{% endif %}{{ loop.index }}:{{ x }} {% endfor %}",
        "1:1 3:5 ");
    check(
        "{% for x in nothing %}a{% else %}b{% endfor %}{% for k, v in d.items() %}"
        "{{ k }}{% endfor %}{% for k in d %}{{ k }}{% endfor %}",
        "bbAitemsebAitemse");
    check(
        "{% set a = 1 %}{% set ns = namespace(a=1) %}{% for x in [1, 2] %}"
        "{{ a }}{% set a = a + x %}{% set ns.a = ns.a + x %}{% endfor %}{{ a }}{{ ns.a }}",
        "1114");
    check(
        "{% if true %}{% set a, b = 1, 2 %}{% endif %}{{ b }}{% set c | upper %}"
        "x{{ a }}{% endset %}{{ c }}{% filter trim %} y {% endfilter %}",
        "2X1y");
    check(
        "{% macro f(n, sep='-' ~ n) %}{{ n }}{% if n %}{{ sep }}{{ f(n - 1, sep=g) }}{% endif %}"
        "{% endmacro %}{% set g = '+' %}{{ f(2) | length }} {{ f(2) }}",
        "6 2-21+0");
    check(
        "{% for a in [1] %}{% set outer = loop %}{% for b in [1, 2] %}"
        "{{ outer.last }}{{ loop.last }}{% endfor %}{% endfor %}",
        "TrueFalseTrueTrue");
    check(
        "a{% generation %}\n b{% endgeneration %}c {{ range(5, *[0, -2]) | list }} "
        "{{ dict(d.e, **{'a': 1}) }} {{ strftime_now('%d %b %Y') }}",
        "a bc [5, 3, 1] {'a': 1} 26 Jul 2024");
}

TEST_CASE("methods of strings, dicts and lists") {
    check(R"({{ m[2].content.split('</think>')[-1].lstrip('\n') }}|{{ ' a  b c '.sp)"
          R"(lit() }}{{ 'a b c'.split(' ', 1) }}{{ 'a.b.c'.rsplit('.', 1) }}{{ 'a\n)"
          R"(b\n'.splitlines() }})",
          "Yes|['a', 'b', 'c']['a', 'b c']['a.b', 'c']['a', 'b']");
    check(R"({{ 'éaé'.strip('é') }}|{{ '\u00a0a '.rstrip() }}|{{ 'aaa'.replace('a', 'b', 2) }} )"
          R"({{ 'ab'.replace('', '-') }} {{ 'éb'.find('b') }} {{ 'aXa'.count('a') }})",
          "a| a|bba -a-b- 1 2");
    check(
        "{{ 'éCOLE de-nuit'.title() }} {{ 'éCOLE'.capitalize() }} {{ 'größe'.upper() }} "
        "{{ 'ab'.startswith(('x', 'a')) }} {{ 'ab'.endswith('a') }} "
        "{{ 'ab'.removeprefix('a').removesuffix('x') }}",
        "École De-Nuit École GRÖSSE True False b");
    check(
        "{{ '-'.join(['a', 'b']) }} {{ '{{{}}} {x}'.format(1, x='y') }} {{ d.get('z') }} "
        "{{ d.get('z', 1) }} {{ d.keys() | list }} {{ d.values() | first }} {{ [1, 2].index(2) }}",
        "a-b {1} y None 1 ['b', 'A', 'items', 'e'] 1.0 1");
}

TEST_CASE("filters and tests") {
    check("{{ d | tojson }} {{ d.A | tojson(separators=(',', ':')) }} {{ m[1].content | tojson }}",
          R"({"b": 1.0, "A": [true, null, 1e-07], "items": "é😀\u0001", "e": {}} )"
          R"([true,null,1e-07] "Grüße\n\"x\"")");
    check("{{ d | tojson(indent=1, sort_keys=true, ensure_ascii=true) }}",
          "{\n \"A\": [\n  true,\n  null,\n  1e-07\n ],\n \"b\": 1.0,\n \"e\": {},\n \"items\": \""
          "\\u00e9\\ud83d\\ude00\\u0001\"\n}");
    check(
        "{{ m | selectattr('role', 'equalto', 'user') | map(attribute='role') | join(', ') }} "
        "{{ m | rejectattr('role', 'in', ['user']) | list | length }}",
        "user 2");
    check(
        "{{ ['a', '', 'b'] | select | map('upper') | list }} "
        "{{ [1, 2] | reject('even') | list }} {{ m | map(attribute='x', default=0) | sum }} "
        "{{ m | join('/', attribute='role') }}",
        "['A', 'B'] [1] 0 system/user/assistant");
    check(
        "{{ d | dictsort | map('first') | list }} {{ ['b', 'A', 'a'] | sort(reverse=true) }} "
        "{{ ['b', 'B', 'a'] | unique | list }} {{ [2, 3, 1] | max }}{{ [2, 3, 1] | min }}",
        "['A', 'b', 'e', 'items'] ['b', 'A', 'a'] ['b', 'a'] 31");
    check(
        "{{ x | default('a') }} {{ n | default('a') }} {{ '' | d('a', true) }} {{ '4.7' | int }} "
        "{{ 'x' | int(7) }} {{ '2' | float }} {{ n | string }} {{ 'größe' | length }}",
        "a None a 4 7 2.0 None 5");
    check(R"({{ 'a\n\nb' | indent(2) }}|{{ 'a' | indent(first=true) }} {{ '<&' + '&gt;' | safe }} )"
          R"({{ 'ab' | reverse }} {{ [1, 2] | last }} {{ d.e | items | list }} )"
          R"({{ '%s!' | format(1) }} {{ 'a' | replace('a', 'b') }})",
          "a\n\n  b|    a &lt;&amp;&gt; ba 2 [] 1! b");
    check(
        "{{ d is mapping }} {{ 'a' is iterable }} {{ n is none }} {{ true is integer }} "
        "{{ true is number }} {{ 0 is sameas false }} {{ 6 is divisibleby 3 }} "
        "{{ x is not string }} {{ 1 is true }}",
        "True True True False True False True True False");
}

TEST_CASE("the data's text is known wherever it ends up") {
    const auto data_in = [](std::string_view source) {
        const Text text = render(source);
        std::string found;
        for (const Text::Span& span : text.spans())
            found += fmt::format("[{}]", text.view().substr(span.begin, span.end - span.begin));
        return found;
    };
    CHECK(data_in("a{{ '<' + m[0].content | trim | upper + '>' ~ m[0].role[:3] }}") == "[BE BRIEF.][sys]");
    CHECK(data_in("{{ m[0].content.replace('e', '3').split() | join('_') }}") == "[B][bri][f.]");
    CHECK(data_in("{{ {'own': m[1].content, m[1].role: 1} | tojson }}") == R"([Grüße\n\"x\"][user])");
    CHECK(
        data_in(
            "{% macro f(x) %}({{ x }}){% endmacro %}{% set s %}{{ f(m[1].role) }}{% endset %}{{ s * 2 }}") ==
        "[user][user]");
}

TEST_CASE("what ortrain lacks is named with its line") {
    const auto lacks = [](const std::string& source, std::string_view construct) {
        check_error([&] { render("\n\n" + source); }, {"line 3", construct}, Fault::Unsupported);
    };
    lacks("{% include 'other' %}", "{% include %}");
    lacks("{{ m | batch(2) }}", "filter 'batch'");
    lacks("{{ m is escaped }}", "test 'escaped'");
    lacks("{{ 'a'.zfill(2) }}", "'zfill'");
    lacks("{{ lipsum() }}", "'lipsum'");
    lacks("{% for x in m recursive %}{% endfor %}", "recursive loops");
    lacks("{% for x in m %}{{ loop.cycle(1) }}{% endfor %}", "loop.cycle");
    lacks("{{ 2 ** 64 }}", "64 bits");
}

TEST_CASE("a fault is named with its line") {
    const auto fails = [](const std::string& source, std::string_view reason) {
        check_error([&] { render("{# a\n #}\n" + source); }, {"line 3", reason});
    };
    fails("{{ raise_exception('No ' ~ m[0].role) }}", "No system");
    fails("{{ 'a' + m[0].name }}", "the undefined 'name'");
    fails("{{ x.y }}", "the undefined 'x' has no 'y'");
    fails("{{ 1 // 0 }}", "divides by zero");
    fails("{% if m %}", "{% endif %} is expected");
    fails("{% break %}", "another tag");
    fails("{{ 'a }}", "never closed");
    fails("{{ 1 + }}", "a value is expected");
    fails("\xff", "not UTF-8");
}

TEST_CASE("a template cannot take unbounded time, stack or memory") {
    const auto stops = [](const std::string& source, std::string_view limit) {
        check_error([&] { render(source); }, {limit});
    };
    const auto repeating = [](const std::string& step) {
        return "{% set ns = namespace(x='a') %}{% for i in range(1000) %}{% set ns.x = " + step +
               " %}{% endfor %}";
    };
    stops("{% set s = 'a' * 9999999 %}{% for i in range(999) %}{{ s == s }}{% endfor %}", "steps");
    stops("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "too deeply");
    stops("{{ " + std::string(1000, '(') + " }}", "nested");
    stops(repeating("[ns.x]"), "nested");
    stops(repeating("ns.x ~ ns.x"), "16 MiB");
    stops(repeating("[ns.x, ns.x]"), "16 MiB");
    stops("{{ 'a' * 10 ** 12 }}", "16 MiB");
    stops(std::string(2 << 20, 'a'), "1 MiB");
}

}  // namespace
}  // namespace ortrain::jinja

import { expect, it } from "vitest";
import { loadJson } from "../../../packages/core/src/chat/jinja/python-json.js";
import { ChatTemplate } from "../../../packages/core/src/chat/jinja/template.js";

const KEYS = '{"items": 1, "keys": 2, "values": 3, "get": 4}';

it.each([
  ["{% for k, v in messages.items() %}{{ k }}{{ v }} {% endfor %}", KEYS, "items1 keys2 values3 get4 "],
  [
    "{{ messages.keys() | join(' ') }} {{ messages.values() | join(' ') }}",
    KEYS,
    "items keys values get 1 2 3 4",
  ],
  ["{{ messages.get('get') }} {{ messages['items'] }}", KEYS, "4 1"],
  ["{% set ns = namespace(items=1) %}{% set ns.items = ns.items + 1 %}{{ ns.items }}", "{}", "2"],
  ["{{ messages | join(' | ') }}", '["x", null, true, false, 1.0, 2]', "x | None | True | False | 1.0 | 2"],
])("renders %s as Python does", (source, json, expected) => {
  const template = new ChatTemplate(source, {}, new Date(0));
  expect(template.render(loadJson(json, String), undefined, false)).toBe(expected);
});

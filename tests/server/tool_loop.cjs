// node tool_loop.cjs SDK URL KEY
const [sdk, baseURL, apiKey] = process.argv.slice(2);
const { OpenAI } = require(sdk);

async function main() {
  const client = new OpenAI({ baseURL, apiKey, maxRetries: 0, defaultHeaders: { "x-kvmemory-namespace": "node" } });
  const doubled = [];
  const double = {
    name: "double",
    description: "Doubles.",
    parameters: { type: "object", properties: { n: { type: "integer" } } },
    parse: JSON.parse,
    function: ({ n }) => 2 * doubled[doubled.push(n) - 1],
  };
  const request = {
    model: "far-away",
    messages: [{ role: "user", content: "Twice 21?" }],
    tools: [{ type: "function", function: double }],
    kvmemory: { expected: 42 },
  };
  const answers = [];
  for (const stream of [false, true]) {
    answers.push(await client.chat.completions.runTools({ ...request, stream }).finalContent());
  }

  const greeting = { model: "far-away", messages: [{ role: "user", content: "Hello?" }], stream: true };
  const { data, response } = await client.chat.completions.create(greeting).withResponse();
  let text = "";
  for await (const chunk of data) text += chunk.choices[0].delta.content ?? "";

  const refused = await client.files.list().catch((error) => error.status);
  console.log(JSON.stringify({ doubled, answers, live: [response.headers.get("x-kvmemory-route"), text], refused }));
}

main();

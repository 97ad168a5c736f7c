// Holds the reference table and the doc comments to the public source.
import { describe, expect, it } from "@effect/vitest"
import { ConfigProvider, Effect, Schema } from "effect"
import { Broker, Consumer, WorkQueue } from "effect-rabbitmq"
import { readdirSync, readFileSync } from "node:fs"
import { projectRoot } from "./support/index.ts"

const read = (path) => readFileSync(projectRoot + path, "utf8")
const quoted = (text) => [...text.matchAll(/`([^`]+)`/g)].map(([, name]) => name)

/** The rows of the table, each with the heading of its group. */
const rows = []
for (const line of read("docs/configuration.md").split("## Reference")[1].match(/^\|.*/gm).slice(2)) {
  const [, group, options, , variables] = line.split("|")
  const heading = group.replace(/\(.*\)|[*[\]`]/g, "").trim()
  rows.push({ group: heading || rows.at(-1).group, options: quoted(options), variables: quoted(variables) })
}

const fieldsOf = (module, name) => {
  const [, body] = new RegExp(`^export interface ${name}\\b[^{]*{$([^]*?)^}`, "m").exec(read(`src/${module}.ts`))
  return body.match(/(?<=^ {2}readonly )\w+/gm)
}

describe("the reference table", () => {
  it.each([
    ["Broker", "Broker", ["Options"]],
    ["Broker.backoff", "Broker", ["BackoffOptions"]],
    ["WorkQueue", "WorkQueue", ["Options"]],
    ["WorkQueue", "WorkQueue", ["RetryOptions"], "retry."],
    ["WorkQueue", "WorkQueue", ["BindingOptions"], "bindings[]."],
    ["WorkQueue", "WorkQueue", ["DeadLetterOptions"], "deadLetter."],
    ["WorkQueue", "WorkQueue", ["PackingOptions"], "packing."],
    ["Exchange", "Exchange", ["Options"]],
    ["Publish", "Broker", ["PublishDefaults"]],
    ["Publish", "Publisher", ["Options", "QueueOptions", "ExchangeOptions"]],
    ["Publisher.publishRaw", "Publisher", ["RawMessage"]],
    ["Consumer|Flow control", "Consumer", ["StreamOptions", "Settings", "Options"]],
    ["Flow control", "Consumer", ["BreakerOptions"], "breaker."],
    ["Flow control", "Consumer", ["RateLimitOptions"], "rateLimit."],
    ["Consumer.runBatch", "Consumer", ["BatchOptions"]],
    ["DeadLetters", "DeadLetters", ["Options", "ChangeOptions", "ReplayOptions"]],
    ["Outbox, Inbox", "internal/sql/open", ["TableOptions"]],
    ["Outbox.relay", "sql/Outbox", ["RelayOptions"]],
    ["Inbox", "sql/Inbox", ["Options", "HandlerOptions"]],
    ["MemoryBroker", "testing/MemoryBroker", ["Options"]]
  ])("has under %s each option of %s %j", (groups, module, interfaces, path = "") => {
    const listed = rows.filter(({ group }) => groups.split("|").includes(group)).flatMap(({ options }) => options)
    const isListed = (field) =>
      listed.some((option) => option === path + field || option.split(/[.[]/)[0] === path + field)
    expect(interfaces.flatMap((name) => fieldsOf(module, name)).filter((field) => !isListed(field))).toEqual([])
  })

  it("has each variable that is read, and no other", () => {
    const asked = new Set()
    const provider = ConfigProvider.make((path) => Effect.sync(() => void asked.add(path.join("_"))))
    for (const config of [Broker.config(), WorkQueue.config({ name: "Q", schema: Schema.String }), Consumer.config()]) {
      Effect.runSync(config.parse(provider))
    }
    expect(rows.flatMap(({ variables }) => variables).toSorted()).toEqual([...asked].toSorted())
  })
})

it("each public declaration has a doc comment", () => {
  const modules = readdirSync(`${projectRoot}src`, { recursive: true }).filter((path) =>
    /^((sql|testing)\/)?[A-Z]\w*\.ts$/.test(path)
  )
  const undocumented = (text) => text.match(/(?<!\*\/\n)^export (?!\*|(type )?{).*/gm) ?? []
  expect(undocumented("/** One. */\nexport const a = 1\nexport const b = 2")).toEqual(["export const b = 2"])
  expect(modules).toContain("sql/Outbox.ts")
  expect(modules.flatMap((path) => undocumented(read(`src/${path}`)))).toEqual([])
})

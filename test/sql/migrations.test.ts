import { describe, expect, it } from "@effect/vitest"
import { Effect, Layer, Schema } from "effect"
import { WorkQueue } from "effect-rabbitmq"
import { Inbox, Outbox } from "effect-rabbitmq/sql"
import { readFileSync } from "node:fs"
import { migrationsOf } from "../../src/internal/sql/migrations.ts"
import { namesOf } from "../../src/internal/sql/names.ts"
import { toMessage, toTopology } from "../../src/internal/sql/outbox/row.ts"
import { connectTo, databases } from "../support/postgres.ts"

const freshDatabase = databases()

const Jobs = WorkQueue.make("jobs", { schema: Schema.Int })

const manual = readFileSync(new URL("../../docs/sql.md", import.meta.url), "utf8")
const manualSql = [...manual.matchAll(/^```sql\n(-- \w+, version \d+\n[^]*?)^```$/gm)].map(([, block]) => block)

const test = (name, body) =>
  it.live(name, () =>
    Effect.flatMap(freshDatabase, (database) =>
      Effect.provide(
        Effect.gen(() => body(database)),
        database.layer
      )
    )
  )

const tables = (sql) =>
  Effect.map(sql`SELECT tablename::text FROM pg_tables WHERE schemaname = 'public' ORDER BY 1`.values, (rows) =>
    rows.flat()
  )

const reasonOf = (opening) => Effect.map(Effect.flip(opening), ({ reason }) => reason)

it("the manual has the SQL of every migration", () => {
  const expected = ["outbox", "inbox"].flatMap((component) =>
    migrationsOf(component, namesOf(`effect_rabbitmq_${component}`)).map(
      (statements, index) => `-- ${component}, version ${index + 1}\n${statements.join(";\n")};\n`
    )
  )
  expect(manualSql).toEqual(expected)
})

describe.concurrent("opening the tables", () => {
  test("is safe from many processes at once, whatever the default isolation", function* ({ sql, url }) {
    const startupParameters = { default_transaction_isolation: "serializable" }
    const clients = yield* Effect.replicateEffect(connectTo(url, { startupParameters }), 6)
    const open = ({ layer }) => Effect.provide(Effect.all([Outbox.make(), Inbox.make()]), layer)
    yield* Effect.forEach(clients, open, { concurrency: "unbounded" })
    expect(yield* tables(sql)).toEqual([
      "effect_rabbitmq_inbox",
      "effect_rabbitmq_inbox_migrations",
      "effect_rabbitmq_outbox",
      "effect_rabbitmq_outbox_migrations",
      "effect_rabbitmq_outbox_topologies"
    ])
  })

  test("takes the manual's SQL for its own, and then needs no right to create", function* ({ sql, url }) {
    expect(yield* reasonOf(Outbox.make({ migrate: false }))).toBe("TooOld")
    yield* sql`REVOKE CREATE ON SCHEMA public FROM PUBLIC`
    yield* sql`CREATE ROLE app LOGIN PASSWORD 'app'`
    const { layer } = yield* connectTo(url.replace(/\/\/.*@/, "//app:app@"))
    const refused = yield* Effect.flip(Effect.provide(Outbox.make(), layer))
    expect([refused.reason, refused.message]).toEqual(["Failed", expect.stringContaining("permission denied")])

    for (const statement of manualSql.join("").split(";\n").slice(0, -1)) yield* sql.unsafe(statement)
    yield* sql`GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO app`
    const both = Layer.provideMerge(Layer.merge(Outbox.layer(), Inbox.layer({ migrate: false })), layer)
    yield* Effect.provide(Inbox.handler(Jobs, (n) => Outbox.publish(Jobs, n))(1, { messageId: "m" }), both)
    expect(yield* sql`SELECT id FROM effect_rabbitmq_outbox`).toHaveLength(1)
  })

  test("refuses tables that are newer, dropped or something else", function* ({ sql }) {
    yield* Effect.all([Outbox.make(), Inbox.make(), sql`CREATE TABLE orders ()`])
    yield* sql`INSERT INTO effect_rabbitmq_outbox_migrations VALUES (99, 'outbox')`
    expect((yield* Effect.flip(Outbox.make())).message).toMatch(/version 99.*Upgrade effect-rabbitmq/)
    expect(yield* reasonOf(Outbox.make({ table: "orders" }))).toBe("NameTaken")
    expect(yield* reasonOf(Outbox.make({ table: "effect_rabbitmq_inbox" }))).toBe("NameTaken")
    yield* sql`DROP TABLE effect_rabbitmq_inbox`
    expect(yield* reasonOf(Inbox.make())).toBe("Missing")
  })

  test("takes any name as a name, with or without a schema", function* ({ sql }) {
    const odd = `Out"; $1 ? 'box`
    yield* sql`CREATE SCHEMA "My app"`
    for (const table of [odd, " My app.outbox\n"]) {
      const stats = Effect.andThen(Outbox.publish(Jobs, 1), Outbox.stats)
      expect(yield* Effect.provide(stats, Outbox.layer({ table }))).toMatchObject({ backlog: 1 })
    }
    expect(yield* tables(sql)).toEqual([odd, `${odd}_migrations`, `${odd}_topologies`])
    for (const table of ["", "a.b.c", "a.", "a\0", "é".repeat(25)]) {
      expect((yield* Effect.flip(Inbox.make({ table }))).message).toContain("Invalid table")
    }
  })
})

describe("the stored format", () => {
  const envelope =
    '{"exchange":"jobs_routes","routingKey":"jobs","mandatory":true,"contentType":"application/json",' +
    '"deliveryMode":2,"messageId":"m\\u0000","timestamp":5}'
  const headers = Buffer.from("016e4900000001", "hex")

  test("is what a publish writes", function* ({ sql }) {
    const options = { messageId: "m\0", timestamp: new Date(5000), headers: { n: 1 } }
    yield* Effect.provide(Outbox.publish(Jobs, 7, options), Outbox.layer())
    const [row] = yield* sql`SELECT destination, kind, envelope::text, encode(headers, 'hex') AS headers,
      convert_from(body, 'UTF8') AS body FROM effect_rabbitmq_outbox`
    expect(row).toEqual({ destination: "jobs", kind: "queue", envelope, headers: headers.toString("hex"), body: "7" })
  })

  test("of a key is the key, or the SHA-256 of its UTF-16", function* ({ sql }) {
    for (const messageId of ["plain", "\0"]) {
      yield* Effect.provide(Inbox.handler(Jobs, () => Effect.void)(1, { messageId }), Inbox.layer())
    }
    expect(yield* sql`SELECT queue, key FROM effect_rabbitmq_inbox ORDER BY key`.values).toEqual([
      ["jobs", "plain"],
      ["jobs", "sha256:96a296d224f285c67bee93c30f8a309157f0daa35dc5b87e410b78630a09cfc7"]
    ])
  })

  it("of version 1 is read", () => {
    expect(toMessage({ envelope, headers, body: Buffer.from("7") })).toMatchObject({
      exchange: "jobs_routes",
      routingKey: "jobs",
      mandatory: true,
      properties: { messageId: "m\0", timestamp: 5, deliveryMode: 2, headers }
    })
    const stored = '{"exchanges":[],"queues":[{"name":"q","arguments":"AW5JAAAAAQ=="}],"bindings":[]}'
    expect(toTopology(stored)).toEqual({ exchanges: [], queues: [{ name: "q", arguments: { n: 1 } }], bindings: [] })
  })
})

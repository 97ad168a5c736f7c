// npm run bench:outbox -- [--runs 5] [--rows 30000] [--backlog 1000000]
// The relay's rate beside that of a plain publishAll, into a quorum queue. PostgreSQL has its default settings.
import { PgClient } from "@effect/sql-pg"
import { Effect, Layer, Metric, Redacted, Schema } from "effect"
import { Broker, Publisher, WorkQueue } from "effect-rabbitmq"
import { Outbox } from "effect-rabbitmq/sql"
import { SqlClient } from "effect/sql"
import { availableParallelism, cpus } from "node:os"
import { parseArgs } from "node:util"
import { plainClient } from "../../test/support/client.ts"
import { startPostgres } from "../postgres/launch.ts"
import { currentVersion, findRabbitMQ } from "../rabbitmq/find.ts"
import { startNode } from "../rabbitmq/launch.ts"
import { jobs } from "./job.mjs"

const { values } = parseArgs({
  options: {
    runs: { type: "string", default: "5" },
    rows: { type: "string", default: "30000" },
    backlog: { type: "string", default: "1000000" }
  }
})
const [runs, rows, backlog] = [Number(values.runs), Number(values.rows), Number(values.backlog)]
if (![runs, rows, backlog].every((value) => Number.isInteger(value) && value > 0)) {
  console.error("Give whole numbers above 0 for --runs, --rows and --backlog")
  process.exit(2)
}

const BYTES = 250
const PARTS = 5

const Job = Schema.Struct({
  job_id: Schema.String,
  asset_id: Schema.String,
  width: Schema.Number,
  original_path: Schema.String
})
const Jobs = WorkQueue.make("jobs", { schema: Job })
const asJob = Schema.decodeUnknownSync(Job)
const makeJob = jobs(BYTES)
const job = (index: number) => asJob(makeJob(index))
const some = (count: number) => Array.from({ length: count }, (_, index) => job(index))

const [node, postgres] = await Promise.all([
  findRabbitMQ(currentVersion).then((installation) => startNode({ installation })),
  startPostgres()
])

/** Empties the queue, which must hold exactly what was sent. */
const purge = (expected: number) =>
  plainClient(node.url).withChannel(async (channel) => {
    const { messageCount } = await channel.purgeQueue(Jobs.name)
    if (messageCount !== expected) throw new Error(`The queue held ${messageCount} messages, and not ${expected}`)
  })

const plain = Effect.gen(function* () {
  const messages = some(rows)
  const began = performance.now()
  yield* Publisher.publishAll(Jobs, messages)
  const rate = (rows / (performance.now() - began)) * 1000
  yield* purge(rows)
  return rate
})

/** Rows that were confirmed, deleted and committed. */
const published = Effect.map(Metric.snapshot, (metrics) => {
  const found = metrics.find(({ attributes }) => attributes?.["outcome"] === "published")
  return found?.type === "Counter" ? Number(found.state.count) : 0
})

/** Starts a relay on `count` rows, and gives its rate over each of `parts` equal shares of them. */
const drain = Effect.fnUntraced(
  function* (count: number, parts: number) {
    const rates: Array<number> = []
    let [done, time] = [0, performance.now()]
    yield* Effect.forkScoped(Outbox.relay())
    for (let part = 1; part <= parts; part++) {
      const reached = yield* Effect.repeat(Effect.delay(published, 5), { until: (n) => n >= (count * part) / parts })
      rates.push(((reached - done) / (performance.now() - time)) * 1000)
      ;[done, time] = [reached, performance.now()]
    }
    yield* purge(count)
    return rates
  },
  Effect.scoped,
  (effect) => Effect.provideService(effect, Metric.MetricRegistry, new Map())
)

const relayed = Effect.suspend(() => Effect.andThen(Outbox.publishAll(Jobs, some(rows)), drain(rows, 1)))

// Copies of one real row, each with an id of its own, since writing them through the driver would take most of the time.
const fillBacklog = Effect.gen(function* () {
  const sql = yield* SqlClient.SqlClient
  const id = yield* Outbox.publish(Jobs, job(0))
  yield* sql`INSERT INTO effect_rabbitmq_outbox (destination, kind, topology, envelope, headers, body)
    SELECT destination, kind, topology, replace(envelope::text, ${id}, lpad(n::text, 36, '0'))::json, headers, body
    FROM (SELECT * FROM effect_rabbitmq_outbox LIMIT 1) AS model, generate_series(2, ${backlog}) AS n`
})

const median = (rates: ReadonlyArray<number>): number => rates.toSorted((a, b) => a - b)[rates.length >> 1] ?? NaN
const perSecond = (rate: number): string => `${rate.toLocaleString("en-US", { maximumSignificantDigits: 3 })}/s`

const main = Effect.gen(function* () {
  const [plainRates, relayRates]: [Array<number>, Array<number>] = [[], []]
  // Round 0 warms both up.
  for (let round = 0; round <= runs; round++) {
    const { direct, relay } = yield* round % 2 === 0
      ? Effect.all({ direct: plain, relay: relayed })
      : Effect.all({ relay: relayed, direct: plain })
    if (round === 0) continue
    plainRates.push(direct)
    relayRates.push(...relay)
  }
  yield* fillBacklog
  const parts = yield* drain(backlog, PARTS)

  const line = (work: string, rates: ReadonlyArray<number>, rate = median(rates)): string => {
    const range = `${perSecond(Math.min(...rates))} to ${perSecond(Math.max(...rates))}`
    return `| ${work} | ${perSecond(rate)} | ${range} | ${(rate / median(plainRates)).toFixed(2)}x |`
  }
  const overall = PARTS / parts.reduce((sum, rate) => sum + 1 / rate, 0)
  const version = yield* SqlClient.SqlClient.use((sql) => sql`SHOW server_version`.values)
  const servers = `RabbitMQ ${yield* Effect.promise(node.admin.version)} and PostgreSQL ${version}`
  const machine = `${availableParallelism()} cores (${cpus()[0]?.model}), Node ${process.versions.node}`
  return [
    `${servers} on the same ${machine}; ${BYTES}-byte bodies; median of ${runs}, and one run of the backlog.\n`,
    "| Work | Rate | Range | Ratio to publishAll |",
    "| --- | --- | --- | --- |",
    line(`publishAll, ${rows} messages`, plainRates),
    line(`Relay, ${rows} rows`, relayRates),
    line(`Relay, a backlog of ${backlog} rows`, parts, overall),
    `\nThe backlog in ${PARTS} equal parts, from first to last: ${parts.map(perSecond).join(", ")}.`
  ].join("\n")
})

try {
  const database = PgClient.layer({ url: Redacted.make(postgres.url) })
  const services = Layer.merge(Layer.provideMerge(Outbox.layer(), database), Broker.layer({ url: node.url }))
  console.log(await Effect.runPromise(Effect.provide(main, services)))
} finally {
  await Promise.all([node.dispose(), postgres.dispose()])
}

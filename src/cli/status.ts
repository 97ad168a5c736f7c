// `status`: the depths of a queue, of the retry queues that can be found, and of its dead-letter queue.
import * as Command from "effect/cli/Command"
import * as Clock from "effect/Clock"
import * as Effect from "effect/Effect"
import type * as Health from "../Health.ts"
import * as Durations from "../internal/config/durations.ts"
import { fromVariables, lookUp } from "../internal/config/environment.ts"
import * as Values from "../internal/config/values.ts"
import * as Delays from "../internal/format/delays.ts"
import { layoutOf } from "../internal/format/layout.ts"
import { brokerFor, connection, definitionOf, depthIfAny, mustExist } from "./connection.ts"
import * as Flags from "./flags.ts"
import { counted, figure, frame, print, printJson, Problem, width } from "./output.ts"
import { type Column, table } from "./table.ts"

const OVER_THRESHOLD = 2

interface Place {
  readonly queue: string
  readonly role: "main" | "retry" | "dead"
}

/** A queue that does not exist has no figures. `rate` is the change of `messages` in a second. */
interface Row extends Place {
  readonly messages: number | null
  readonly consumers: number | null
  readonly rate?: number | undefined
}

const rowOf = (place: Place, depth: Health.Depth | undefined): Row => ({
  ...place,
  messages: depth?.messages ?? null,
  consumers: depth?.consumers ?? null
})

const measure = (places: ReadonlyArray<Place>) =>
  Effect.forEach(places, (place) => Effect.map(depthIfAny(place.queue), (depth) => rowOf(place, depth)), {
    concurrency: 8
  })

const ladderConfig = (prefix: string | undefined) =>
  fromVariables(prefix, ["RABBITMQ_RETRY_DELAYS", "RABBITMQ_RETRY_JITTER"], (levels) => ({
    delays: lookUp(levels, "RABBITMQ_RETRY_DELAYS", Durations.ladder),
    jitter: lookUp(levels, "RABBITMQ_RETRY_JITTER", Values.fraction)
  }))

/** Asking for a queue that is not there costs a channel and a line in the broker's log, so this is done once. */
const findRetryQueues = Effect.fnUntraced(function* (queue: string, delays: ReadonlyArray<number>) {
  const lookedFor = delays.map((millis) => Delays.retryQueueName(queue, millis))
  const rows = yield* measure(lookedFor.map((name) => ({ queue: name, role: "retry" })))
  for (let index = 0, more = true; more; index++) {
    const place: Place = { queue: `${queue}_retry_${index}`, role: "retry" }
    const depth = yield* depthIfAny(place.queue)
    lookedFor.push(place.queue)
    rows.push(rowOf(place, depth))
    more = depth !== undefined
  }
  return { lookedFor, found: rows.filter(({ messages }) => messages !== null) }
})

const render = (rows: ReadonlyArray<Row>, rates: boolean): Array<string> => {
  const columns: Array<Column> = [
    { title: "QUEUE", kind: "name" },
    { title: "READY", kind: "number" },
    { title: "CONSUMERS", kind: "number" },
    { title: "CHANGE/S", kind: "number" }
  ]
  const cells = rows.map(({ consumers, messages, queue, rate }) => [
    queue,
    messages === null ? "missing" : figure(messages),
    consumers === null ? "" : figure(consumers),
    rate?.toLocaleString("en-US", { signDisplay: "exceptZero", maximumFractionDigits: 1 }) ?? ""
  ])
  return table(rates ? columns : columns.slice(0, -1), cells, width())
}

const withRates = (rows: ReadonlyArray<Row>, before: ReadonlyArray<Row>, millis: number): Array<Row> =>
  rows.map((row, index) => {
    const earlier = before[index]?.messages ?? null
    return row.messages === null || earlier === null
      ? row
      : { ...row, rate: ((row.messages - earlier) * 1000) / millis }
  })

const checkThreshold = (rows: ReadonlyArray<Row>, maxDead: number = Infinity): Effect.Effect<void, Problem> => {
  const dead = rows.find(({ role }) => role === "dead")
  if (!dead?.messages || dead.messages <= maxDead) return Effect.void
  const message = `"${dead.queue}" holds ${counted(dead.messages, "dead letter")}, and --max-dead is ${maxDead}`
  return Effect.fail(new Problem({ message, exitCode: OVER_THRESHOLD }))
}

const watch = Effect.fnUntraced(function* (
  first: ReadonlyArray<Row>,
  interval: number,
  show: (rows: ReadonlyArray<Row>, at: Date, error?: string) => Effect.Effect<void, Problem>
) {
  let [rows, at] = [first, yield* Clock.currentTimeMillis]
  yield* show(rows, new Date(at))
  while (true) {
    yield* Effect.sleep(interval)
    const present = rows.filter(({ messages }) => messages !== null)
    const result = yield* Effect.result(measure(present))
    if (result._tag === "Failure") {
      if (!result.failure.isRetryable) return yield* result.failure
      yield* show(rows, new Date(at), result.failure.message)
      continue
    }
    const now = yield* Clock.currentTimeMillis
    const fresh = withRates(result.success, present, now - at)
    rows = rows.map((row) => fresh.find(({ queue }) => queue === row.queue) ?? row)
    at = now
    yield* show(rows, new Date(at))
  }
})

export const status = Command.make(
  "status",
  {
    queue: Flags.queue,
    watching: Flags.toggle("watch", "Refresh, with rates, until Ctrl-C"),
    interval: Flags.optional(Flags.parsed("interval", "duration", Durations.delay), "For --watch. Default: 2s"),
    maxDead: Flags.optional(Flags.count("max-dead"), "Exit with 2 above this many dead letters"),
    delays: Flags.optional(Flags.parsed("delays", "list", Durations.ladder), "The retry ladder, as in 5s,15s,1m"),
    jitter: Flags.optional(Flags.parsed("jitter", "fraction", Values.fraction), "The ladder's jitter, as in 0.2"),
    dlq: Flags.dlq,
    json: Flags.json,
    connection
  },
  Effect.fnUntraced(function* (flags) {
    const { delays, dlq, interval = 2000, json, maxDead, queue, watching } = flags
    const definition = yield* definitionOf(queue, dlq)
    const { deadLetterQueue } = layoutOf(definition)
    const main = yield* mustExist(queue)
    // A threshold on a queue that is not there would pass for ever.
    const dead = yield* (dlq ?? maxDead) === undefined
      ? depthIfAny(deadLetterQueue)
      : mustExist(deadLetterQueue, "Name the dead-letter queue with --dlq")

    const configured = flags.connection.url === undefined ? yield* ladderConfig(flags.connection.prefix) : undefined
    const jitter = flags.jitter ?? configured?.jitter ?? 0
    const steps = delays ?? configured?.delays ?? definition.retry.delays
    const ladder = steps.flatMap((delay) => Delays.jittered(delay, jitter))
    const tried = [...new Set([...ladder, ...(delays === undefined ? Delays.grid : [])])].toSorted((a, b) => a - b)
    const { found, lookedFor } = yield* findRetryQueues(queue, tried)
    const rows = [rowOf({ queue, role: "main" }, main), ...found, rowOf({ queue: deadLetterQueue, role: "dead" }, dead)]

    const labels = tried.map(Delays.label)
    const which =
      delays === undefined ? `${labels.length} usual delays, ${labels[0]} to ${labels.at(-1)}` : labels.join(", ")
    const footer = [
      "",
      "READY leaves out the messages that consumers hold.",
      `Retry queues looked for: ${which || "no delays"}, and _retry_0 onward.`,
      "AMQP cannot list queues. For others, give --delays and --jitter."
    ]
    if (watching) {
      return yield* watch(rows, interval, (queues, at, error) =>
        Effect.andThen(
          json
            ? printJson({ at, queues, error })
            : frame([`As of ${at.toISOString()}`, "", ...render(queues, true), ...(error ? ["", error] : footer)]),
          checkThreshold(queues, maxDead)
        )
      )
    }
    yield* json ? printJson({ queues: rows, lookedFor }) : print([...render(rows, false), ...footer])
    yield* checkThreshold(rows, maxDead)
  })
).pipe(
  Command.provide((flags) => brokerFor(flags.connection)),
  Command.withDescription("Show the depth of a queue, its retry queues and its DLQ"),
  Command.withExamples([
    { command: "effect-rabbitmq status image_resize --watch", description: "Is it draining?" },
    { command: "effect-rabbitmq status image_resize --max-dead 0 --delays none", description: "As a check" },
    { command: "effect-rabbitmq status mail --delays 5s,15s,1m --jitter 0.2", description: "With its own ladder" }
  ])
)

/** The state of the connections, the consumers and the queues, for a health endpoint or an alert. */
import * as Effect from "effect/Effect"
import * as Queue from "effect/Queue"
import * as Stream from "effect/Stream"
import type { BrokerError } from "./BrokerError.ts"
import { type Broker, type Core, coreOf } from "./internal/connection/core.ts"
import type { Link } from "./internal/connection/link.ts"
import type { RunningConsumer } from "./internal/consume/pipeline.ts"
import { layoutOf } from "./internal/format/layout.ts"
import * as Check from "./internal/options.ts"
import { measure } from "./internal/telemetry/depth.ts"
import type * as WorkQueue from "./WorkQueue.ts"

/** One of the Broker's two connections. */
export interface Connection {
  /** `ended` is for good: reconnecting gave up, or the Broker was closed. */
  readonly state: "connected" | "reconnecting" | "ended"
  /** `host:port`, while connected. */
  readonly address: string | undefined
  /** The broker's reason, while a resource alarm blocks it. */
  readonly blockedBy: string | undefined
  /** Why it is not connected. */
  readonly error: string | undefined
  readonly reconnects: number
}

/** One consumer. */
export interface Consumer {
  readonly queue: string
  readonly consumerTag: string
  readonly state: "subscribing" | "consuming" | "paused" | "stopping" | "failed"
  /** Whether it is subscribed at the broker now. The standby of a single active consumer is. */
  readonly consuming: boolean
  readonly pausedBy: "user" | "breaker" | undefined
  /** Handlers that are running. `Consumer.stream` has none. */
  readonly inFlight: number
  /** Messages held unacked because the broker does not take their retry or dead-letter copy. */
  readonly stuck: number
  /** Of its subscription, a handler or a copy. It stays after recovery. */
  readonly lastError: { readonly message: string; readonly at: Date } | undefined
  readonly oldestHandler: { readonly messageId: string | undefined; readonly runningMillis: number } | undefined
}

/** Plain data, ready for JSON. */
export interface Report {
  /** Connected, not blocked, and each consumer consuming or paused, with nothing stuck. */
  readonly healthy: boolean
  /** Both connections are open. */
  readonly connected: boolean
  /** The broker says so only once something has been published under the alarm. */
  readonly blocked: boolean
  readonly publishing: Connection
  readonly consuming: Connection
  readonly consumers: ReadonlyArray<Consumer>
}

const states = { Up: "connected", Down: "reconnecting", Ended: "ended" } as const

const connectionOf = ({ reconnects, state }: Link): Connection => ({
  state: states[state._tag],
  address: state._tag === "Up" ? state.address : undefined,
  blockedBy: state._tag === "Up" ? state.blocked : undefined,
  error: state._tag === "Up" ? undefined : state.error.message,
  reconnects
})

const stateOf = ({ failed, parts, phase, valve }: RunningConsumer): Consumer["state"] => {
  if (failed) return "failed"
  if (phase !== "running") return "stopping"
  if (valve.pausedBy !== undefined) return "paused"
  return parts.subscription.consuming ? "consuming" : "subscribing"
}

const consumerOf = (consumer: RunningConsumer): Consumer => {
  const { handlers, queue, report, runtime, settings, settler, subscription } = consumer.parts
  const oldest = handlers.runs.first?.item
  return {
    queue: queue.name,
    consumerTag: settings.tag,
    state: stateOf(consumer),
    consuming: subscription.consuming,
    pausedBy: consumer.valve.pausedBy,
    inFlight: handlers.runs.size,
    stuck: settler.copier.stuck.size,
    lastError: report.lastError,
    oldestHandler: oldest && {
      messageId: oldest.jobs[0]?.message.properties.messageId,
      runningMillis: Math.round(runtime.now() - oldest.startedAt)
    }
  }
}

const reportOf = (core: Core): Report => {
  const [publishing, consuming] = [connectionOf(core.publishing), connectionOf(core.consuming)]
  const consumers = [...core.consumers].map(consumerOf)
  const connected = publishing.state === "connected" && consuming.state === "connected"
  const blocked = publishing.blockedBy !== undefined || consuming.blockedBy !== undefined
  const working = consumers.every(({ state, stuck }) => (state === "consuming" || state === "paused") && stuck === 0)
  return { healthy: connected && !blocked && working, connected, blocked, publishing, consuming, consumers }
}

/** The state now. It does no I/O, so it answers at once in an outage. */
export const check: Effect.Effect<Report, never, Broker> = Effect.map(coreOf, reportOf)

const stateKey = ({ blocked, consumers, consuming, healthy, publishing }: Report): string =>
  JSON.stringify([
    healthy,
    blocked,
    publishing.state,
    consuming.state,
    consumers.map(({ pausedBy, queue, state }) => [queue, state, pausedBy])
  ])

/** The state now, and then each time that a connection, a consumer or `healthy` changes. A slow reader skips old ones. */
export const changes: Stream.Stream<Report, never, Broker> = Stream.callback<Report, never, Broker>(
  Effect.fnUntraced(function* (queue) {
    const core = yield* coreOf
    let last: string | undefined
    const emit = (): void => {
      const report = reportOf(core)
      if (stateKey(report) !== last) Queue.offerUnsafe(queue, report)
      last = stateKey(report)
    }
    yield* Effect.acquireRelease(
      Effect.sync(() => core.watch.listen(emit)),
      (stop) => Effect.sync(stop)
    )
    emit()
  }),
  { bufferSize: 64, strategy: "sliding" }
)

/** One queue on the broker. */
export interface Depth {
  readonly queue: string
  /** Ready messages. Those that a consumer holds unacked are not counted. */
  readonly messages: number
  readonly consumers: number
}

/** Asks the broker about a definition's main queue, or about any queue by name, and updates the depth metric. */
export const depth = (queue: WorkQueue.Any | string): Effect.Effect<Depth, BrokerError, Broker> =>
  Effect.gen(function* () {
    const name = yield* Check.checked(() => (typeof queue === "string" ? Check.name("queue", queue) : queue.name))
    return { queue: name, ...(yield* measure(yield* coreOf, name)) }
  })

/** Asks the broker about the dead-letter queue. It is healthy with at most `threshold` messages; the default is 0. */
export const deadLetters = (
  queue: WorkQueue.Any,
  options: { readonly threshold?: number | undefined } = {}
): Effect.Effect<Depth & { readonly healthy: boolean; readonly threshold: number }, BrokerError, Broker> =>
  Effect.gen(function* () {
    const threshold = yield* Check.checked(() => Check.integer("threshold", options.threshold ?? 0, 0))
    const found = yield* depth(layoutOf(queue).deadLetterQueue)
    return { ...found, healthy: found.messages <= threshold, threshold }
  })

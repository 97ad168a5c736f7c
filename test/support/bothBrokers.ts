import { it } from "@effect/vitest"
import { Effect, Fiber, Latch, Layer, Metric, Schedule, Schema, type Scope } from "effect"
import { Broker, Health, Publisher, WorkQueue } from "effect-rabbitmq"
import { MemoryBroker } from "effect-rabbitmq/testing"
import { freshVhost } from "./broker.ts"
import { eventually, eventuallyEqual } from "./eventually.ts"
import { captureLogs } from "./logs.ts"

interface Stored {
  readonly body: Buffer
  readonly messageId: string | undefined
  readonly contentType: string | undefined
  readonly headers: Readonly<Record<string, unknown>>
}

interface Foreign {
  readonly messageId?: string
  readonly contentType?: string
  readonly headers?: Record<string, string | number>
}

interface Backend {
  readonly queues: Effect.Effect<ReadonlyArray<{ name: string; ready: number; unacked: number }>>
  /** The ready messages of a queue. A test reads each queue once, since RabbitMQ gives them up. */
  readonly read: (queue: string) => Effect.Effect<ReadonlyArray<Stored>>
  /** Publishes bytes as another program would. */
  readonly put: (queue: string, body: Uint8Array, properties?: Foreign) => Effect.Effect<unknown, unknown>
  readonly cut: Effect.Effect<unknown>
}

const options = { reconnect: Schedule.spaced(20), depthInterval: Infinity }

const memory = Effect.gen(function* () {
  const context = yield* Layer.build(MemoryBroker.layer(options))
  const within = Effect.provideContext(context)
  const { transport } = (yield* within(MemoryBroker.MemoryBroker))["~effect-rabbitmq/MemoryBroker"]
  const backend: Backend = {
    queues: Effect.sync(() =>
      [...transport.server.queues.values()].map(({ name, ready, unacked }) => ({ name, ready: ready.size, unacked }))
    ),
    read: (queue) =>
      Effect.map(within(MemoryBroker.peek(queue)), (all) =>
        all.map((raw) => ({ ...raw, body: Buffer.from(raw.body) }))
      ),
    put: (routingKey, body, more) => within(Publisher.publishRaw({ exchange: "", routingKey, body, ...more })),
    cut: Effect.sync(() => transport.dropConnections())
  }
  return { backend, context }
})

const RabbitMQ = Effect.gen(function* () {
  const { client, closeConnections, queues, url } = yield* freshVhost
  const backend: Backend = {
    queues,
    read: (queue) =>
      Effect.map(client.takeAll(queue), (all) =>
        all.map(({ content, properties }) => ({ ...properties, headers: properties.headers ?? {}, body: content }))
      ),
    put: client.publish,
    cut: closeConnections()
  }
  return { backend, context: yield* Layer.build(Broker.layer({ url, ...options })) }
})

const patient = { timeout: "40 seconds" } as const

const rigOf = ({ cut, put, queues, read }: Backend, logs: ReturnType<typeof captureLogs>) => {
  const count = (of: (queue: { ready: number; unacked: number }) => number) =>
    Effect.map(queues, (all) => Object.fromEntries(all.filter(of).map((queue) => [queue.name, of(queue)])))
  const total = count(({ ready, unacked }) => ready + unacked)
  const held = count(({ unacked }) => unacked)
  return {
    logs,
    put,
    read,
    /** The JSON bodies that are ready in a queue. */
    values: (queue: string) => Effect.map(read(queue), (all) => all.map(({ body }) => JSON.parse(body.toString()))),
    /** Waits until these queues have so many messages, ready or unacked, and all others none. */
    holds: (expected: Record<string, number>) => eventuallyEqual(total, expected, patient),
    /** The same for the messages that consumers hold. */
    unacked: (expected: Record<string, number>) => eventuallyEqual(held, expected, patient),
    /** Cuts both connections, and waits until they are back. */
    drop: Effect.gen(function* () {
      const before = yield* Health.check
      yield* cut
      const isBack = (now: Health.Report) =>
        now.connected &&
        now.consuming.reconnects > before.consuming.reconnects &&
        now.publishing.reconnects > before.publishing.reconnects
      yield* eventually(Health.check, isBack, patient)
    })
  }
}

type Body = (
  rig: ReturnType<typeof rigOf>
) => Generator<Effect.Effect<unknown, unknown, Broker.Broker | Scope.Scope>, void, never>

/** One test on the in-memory broker and on RabbitMQ, on the live clock, with logs and metrics of its own. */
export const onBoth = (name: string, body: Body): void => {
  for (const [broker, start] of Object.entries({ memory, RabbitMQ })) {
    it.live(`${name} (${broker})`, () => {
      const logs = captureLogs()
      return Effect.gen(function* () {
        const { backend, context } = yield* start
        yield* Effect.provideContext(Effect.scoped(Effect.gen(() => body(rigOf(backend, logs)))), context)
      }).pipe(Effect.scoped, Effect.provide(logs.layer), Effect.provideService(Metric.MetricRegistry, new Map()))
    })
  }
}

/** The queue "jobs", of numbers. Its one retry waits in "jobs_retry_1h". */
export const numbers = (more: WorkQueue.Options = {}) =>
  WorkQueue.make("jobs", { schema: Schema.Number, retry: { delays: ["1 hour"] }, ...more })

export const range = (length: number) => [...Array(length).keys()]

export const sorted = (values: ReadonlyArray<number>) => values.toSorted((a, b) => a - b)

/** Waits until a list has grown to this length. */
export const reaches = (list: ReadonlyArray<unknown>, length: number) =>
  eventually(
    () => list,
    () => list.length >= length,
    { ...patient, description: `${length} entries` }
  )

/** A handler that notes each start, and holds the chosen bodies until the gate opens. */
export const gated = (isHeld: (n: number) => boolean) => {
  const started: Array<number> = []
  const gate = Latch.makeUnsafe()
  const handler = (n: number) => Effect.suspend(() => (started.push(n), isHeld(n) ? gate.await : Effect.void))
  return { started, gate, handler }
}

/** Interrupts a consumer, and once its drain has begun gives the Effect that waits for its end. */
export const beginDrain = Effect.fnUntraced(function* (consumer: Fiber.Fiber<unknown, unknown>) {
  const stopping = yield* Effect.forkScoped(Fiber.interrupt(consumer))
  yield* eventually(Health.check, ({ consumers }) => consumers.some(({ state }) => state === "stopping"))
  return Fiber.join(stopping)
})

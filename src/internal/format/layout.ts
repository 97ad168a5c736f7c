// The queues, exchanges and bindings of a definition, and the routes between them. This is the stored format:
// RabbitMQ refuses to declare a queue again with other arguments.
import type * as Exchange from "../../Exchange.ts"
import type { Headers } from "../../Headers.ts"
import type * as Topology from "../../Topology.ts"
import type * as WorkQueue from "../../WorkQueue.ts"
import * as Delays from "./delays.ts"
import { MAX_INT32 } from "./limits.ts"

export interface Route {
  readonly exchange: string
  readonly routingKey: string
  /** What must exist for the route to lead anywhere; `undefined` where declaring is switched off. */
  readonly topology: Topology.Topology | undefined
  /** A TTL for the message, in milliseconds. */
  readonly expiration?: number | undefined
}

export interface Layout {
  /** Everything that the definition stands for, even where declaring is switched off. */
  readonly topology: Topology.Topology
  /** Where an application publishes. */
  readonly entry: Route
  /** To the back of the main queue, and to no other. */
  readonly home: Route
  /** There is none under a policy. */
  readonly deadLetters: Route | undefined
  readonly deadLetterQueue: string
  /** Whether a nack is known to reach the dead-letter route. */
  readonly safeToReject: boolean
  readonly retryQueues: ReadonlyArray<string>
  /** The route of retry number `step`, from 0. `roll`, from 0 up to 1, picks the jitter. */
  retry(step: number, roll: number): Route
  /** Through the queue of the grid that waits at least this long. */
  delay(millis: number): Route
  delayTopology(millis: number): Topology.Topology
}

const unique = <A>(items: ReadonlyArray<A>, key: (item: A) => string): Array<A> => [
  ...new Map(items.map((item) => [key(item), item])).values()
]

const identify = (value: unknown): string =>
  JSON.stringify(value, (_, item: unknown) => (typeof item === "bigint" ? String(item) : item))

export const merge = (parts: ReadonlyArray<Partial<Topology.Topology>>): Topology.Topology => ({
  exchanges: unique(
    parts.flatMap((part) => part.exchanges ?? []),
    identify
  ),
  queues: unique(
    parts.flatMap((part) => part.queues ?? []),
    identify
  ),
  bindings: unique(
    parts.flatMap((part) => part.bindings ?? []),
    identify
  )
})

export const memoize = <K extends object, V>(compute: (key: K) => V): ((key: K) => V) => {
  const cache = new WeakMap<K, V>()
  return (key) => cache.getOrInsertComputed(key, compute)
}

/** Equal for topologies with equal contents. */
export const keyOf: (topology: Topology.Topology) => string = memoize(identify)

export const exchangeTopology: (exchange: Exchange.Any) => Topology.Topology = memoize(
  ({ arguments: table, durable, name, type }) => merge([{ exchanges: [{ name, type, durable, arguments: table }] }])
)

const declared = (exchange: Exchange.Any | string): Partial<Topology.Topology> =>
  typeof exchange !== "string" && exchange.declare ? exchangeTopology(exchange) : {}

export const nameOf = (exchange: Exchange.Any | string): string =>
  typeof exchange === "string" ? exchange : exchange.name

const direct = (name: string): Partial<Topology.Topology> =>
  name === "" || name.startsWith("amq.") ? {} : { exchanges: [{ name, type: "direct", durable: true, arguments: {} }] }

/** The default exchange has every queue bound already, and refuses to be told so. */
const bound = (exchange: string, queue: string, routingKey = queue, table: Headers = {}): Partial<Topology.Topology> =>
  exchange === "" ? {} : { bindings: [{ exchange, queue, routingKey, arguments: table }] }

const subscription = (queue: string, binding: WorkQueue.BindingOptions): Array<Partial<Topology.Topology>> => {
  // Without "-with-x" the broker skips such headers, and the binding matches everything.
  const withX = Object.keys(binding.headers ?? {}).some((name) => name.startsWith("x-") && name !== "x-match")
  const match = `${binding.match ?? "all"}${withX ? "-with-x" : ""}`
  const table = binding.headers === undefined ? {} : { "x-match": match, ...binding.headers }
  const keys = binding.keys ?? [""]
  return [declared(binding.exchange), ...keys.map((key) => bound(nameOf(binding.exchange), queue, key, table))]
}

const argumentsFor = (queue: WorkQueue.Any): { base: Headers; onward(exchange: string, key: string): Headers } => {
  const route = (exchange: string, key: string): Headers => ({
    "x-dead-letter-exchange": exchange,
    "x-dead-letter-routing-key": key
  })
  if (queue.layout === "indexed") return { base: {}, onward: route }
  if (queue.type === "classic") return { base: { "x-queue-type": "classic" }, onward: route }
  return {
    // The library counts for itself. RabbitMQ 4 would drop a message after 20 deliveries, and 3.10 reads -1 as a limit.
    base: { "x-queue-type": "quorum", "x-delivery-limit": MAX_INT32 },
    onward: (exchange, key) => ({
      ...route(exchange, key),
      "x-dead-letter-strategy": "at-least-once",
      "x-overflow": "reject-publish"
    })
  }
}

const build = (queue: WorkQueue.Any): Layout => {
  const { deadLetter, name, retry } = queue
  const indexed = queue.layout === "indexed"
  const routes = indexed && queue.exchange !== undefined ? queue.exchange : `${name}_routes`
  const entry = queue.exchange ?? routes
  const { base, onward } = argumentsFor(queue)

  const deadLetterQueue = deadLetter.queue ?? `${name}_dlq`
  const deadExchange = nameOf(deadLetter.exchange ?? (indexed ? `${routes}_dlx` : routes))
  const deadKey = deadLetter.routingKey ?? deadLetterQueue
  const deadParts = [
    deadLetter.exchange === undefined ? direct(deadExchange) : declared(deadLetter.exchange),
    deadLetter.declare === false ? {} : { queues: [{ name: deadLetterQueue, arguments: base }] },
    deadLetter.declare === false && deadLetter.exchange !== undefined
      ? {}
      : bound(deadExchange, deadLetterQueue, deadKey)
  ]

  const waiting = (waitingName: string, millis: number): Partial<Topology.Topology> => ({
    queues: [{ name: waitingName, arguments: { ...base, ...onward(routes, name), "x-message-ttl": millis } }],
    ...bound(routes, waitingName)
  })
  const steps = retry.delays.map((delay, index) =>
    indexed
      ? [{ name: `${name}_retry_${index}`, millis: delay }]
      : Delays.jittered(delay, retry.jitter).map((millis) => ({ name: Delays.retryQueueName(name, millis), millis }))
  )

  const mainArguments: Headers = {
    ...base,
    ...(deadLetter.policy
      ? base["x-delivery-limit"] && { "x-overflow": "reject-publish" }
      : onward(deadExchange, deadKey)),
    ...(queue.singleActiveConsumer && { "x-single-active-consumer": true }),
    ...queue.arguments
  }
  // The main queue is first, so that a conflict is reported about it before anything else is created.
  const topology = merge([
    direct(routes),
    direct(entry),
    queue.external ? {} : { queues: [{ name, arguments: mainArguments }] },
    bound(routes, name),
    bound(entry, name),
    ...steps.flat().map((step) => waiting(step.name, step.millis)),
    ...(deadLetter.policy ? [] : deadParts),
    ...queue.bindings.flatMap((binding) => subscription(name, binding))
  ])

  const route = (exchange: string, routingKey: string, needs = topology): Route => ({
    exchange,
    routingKey,
    topology: queue.declare ? needs : undefined
  })
  const retryRoutes = steps.map((choices) => choices.map((step) => route(routes, step.name)))
  const delayTopology = (millis: number): Topology.Topology => {
    const step = Delays.roundUp(millis)
    return merge([topology, waiting(Delays.retryQueueName(name, step), step)])
  }
  const delayRoutes = new Map<number, Route>()

  return {
    topology,
    entry: route(entry, name),
    home: route(routes, name),
    deadLetters: deadLetter.policy ? undefined : route(deadExchange, deadKey),
    deadLetterQueue,
    safeToReject: deadLetter.policy === true || (queue.type === "quorum" && !queue.external),
    retryQueues: [...new Set(steps.flat().map((step) => step.name))],
    retry: (step, roll) => {
      const index = Math.min(step, retryRoutes.length - 1)
      const choices = retryRoutes[index] ?? []
      const choice = choices[Math.floor(roll * choices.length)] ?? route(routes, name)
      if (!indexed || retry.jitter === 0) return choice
      return { ...choice, expiration: Math.ceil((retry.delays[index] ?? 0) * (1 - retry.jitter * roll)) }
    },
    delay: (millis) =>
      delayRoutes.getOrInsertComputed(Delays.roundUp(millis), (step) =>
        route(routes, Delays.retryQueueName(name, step), delayTopology(step))
      ),
    delayTopology
  }
}

export const layoutOf: (queue: WorkQueue.Any) => Layout = memoize(build)

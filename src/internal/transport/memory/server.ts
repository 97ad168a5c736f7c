// The broker's side: one virtual host with its exchanges and queues. What it refuses, it throws as a BrokerError.
import type * as Topology from "../../../Topology.ts"
import { DEFAULT_MAX_BODY_BYTES } from "../../format/limits.ts"
import type { Runtime } from "../../runtime/runtime.ts"
import type { Confirmation, Envelope } from "../transport.ts"
import { assertEquivalent, queueSettings } from "./arguments.ts"
import { Exchange } from "./exchange.ts"
import { headersOf, store, type Stored } from "./message.ts"
import { type Host, Queue } from "./queue.ts"
import { accessRefused, notFound, preconditionFailed, resource } from "./replies.ts"
import { Wire } from "./wire.ts"

const builtIn = [
  ["amq.direct", "direct"],
  ["amq.fanout", "fanout"],
  ["amq.topic", "topic"],
  ["amq.headers", "headers"],
  ["amq.match", "headers"]
] as const

const assertNotReserved = (kind: "queue" | "exchange", name: string): void => {
  if (name.startsWith("amq.")) throw accessRefused(`${kind} name '${name}' contains reserved prefix 'amq.*'`)
}

const assertNotDefault = (exchange: string): void => {
  if (exchange === "") throw accessRefused("operation not permitted on the default exchange")
}

const assertAcceptable = ({ body, properties: { expiration, userId } }: Envelope, user: string): void => {
  if (body.length > DEFAULT_MAX_BODY_BYTES) {
    throw preconditionFailed(`message size ${body.length} is larger than configured max size ${DEFAULT_MAX_BODY_BYTES}`)
  }
  if (userId !== undefined && userId !== user) {
    throw preconditionFailed(`user_id property set to '${userId}' but authenticated user was '${user}'`)
  }
  if (expiration !== undefined && !/^\d+$/.test(expiration)) {
    throw preconditionFailed(`invalid expiration '${expiration}': no_integer`)
  }
}

export class Server implements Host {
  readonly runtime: Runtime
  readonly wire: Wire = new Wire()
  readonly queues: Map<string, Queue> = new Map()
  /** How many of the next publishes are nacked. */
  refusals = 0
  readonly #exchanges = new Map<string, Exchange>(
    builtIn.map(([name, type]) => [name, new Exchange({ name, type, durable: true, arguments: {} })])
  )

  constructor(runtime: Runtime) {
    this.runtime = runtime
  }

  queue(name: string): Queue {
    const queue = this.queues.get(name)
    if (queue === undefined) throw notFound("queue", name)
    return queue
  }

  declareExchange(definition: Topology.Exchange): void {
    const { name } = definition
    assertNotDefault(name)
    const next = new Exchange(definition)
    const current = this.#exchanges.get(name)
    if (current !== undefined) return assertEquivalent(resource("exchange", name), next.declared, current.declared)
    assertNotReserved("exchange", name)
    this.#exchanges.set(name, next)
  }

  declareQueue({ arguments: table, name }: Topology.Queue): void {
    assertNotReserved("queue", name)
    const settings = queueSettings(name, table)
    const current = this.queues.get(name)
    if (current === undefined) this.queues.set(name, new Queue(name, settings, this))
    else assertEquivalent(resource("queue", name), settings.declared, current.settings.declared)
  }

  bind(binding: Topology.Binding): void {
    assertNotDefault(binding.exchange)
    const exchange = this.#exchange(binding.exchange)
    this.queue(binding.queue)
    exchange.bind(binding)
  }

  publish(envelope: Envelope, mandatory: boolean, user: string): Confirmation {
    if (envelope.exchange !== "") this.#exchange(envelope.exchange)
    assertAcceptable(envelope, user)
    const message = store(envelope)
    if (this.refusals > 0) {
      this.refusals--
      return "nacked"
    }
    const taken = this.route(message).map((queue) => queue.offer(message))
    if (taken.length === 0 && mandatory) return "returned"
    return taken.includes(false) ? "nacked" : "confirmed"
  }

  route(message: Stored): Array<Queue> {
    return [...new Set(this.#queueNames(message, message.exchange, []))].flatMap((name) => this.queues.get(name) ?? [])
  }

  #queueNames(message: Stored, name: string, visited: ReadonlyArray<string>): ReadonlyArray<string> {
    if (name === "") return message.keys
    const exchange = this.#exchanges.get(name)
    if (exchange === undefined || visited.includes(name)) return []
    const names = exchange.route(message.keys, () => headersOf(message))
    if (names.length > 0 || exchange.alternate === undefined) return names
    return this.#queueNames(message, exchange.alternate, [...visited, name])
  }

  #exchange(name: string): Exchange {
    const exchange = this.#exchanges.get(name)
    if (exchange === undefined) throw notFound("exchange", name)
    return exchange
  }
}

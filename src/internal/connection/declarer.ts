// Declares topologies, and knows which ones publishers may take for granted.
import * as Effect from "effect/Effect"
import { constVoid } from "effect/Function"
import { AccessRefused, type BrokerError } from "../../BrokerError.ts"
import type { Topology } from "../../Topology.ts"
import { keyOf } from "../format/layout.ts"
import { brokerError } from "../transport/errors.ts"
import type { Channel, Connection } from "../transport/transport.ts"

/** A refusal ends a channel, so whatever can be refused gets one of its own. */
export const withChannel = <A>(
  connection: Connection,
  use: (channel: Channel) => Effect.Effect<A, BrokerError>
): Effect.Effect<A, BrokerError> =>
  Effect.flatMap(connection.openChannel({ confirms: false, onEnd: constVoid }), (channel) =>
    // Nothing depends on the answer to this close, so nothing waits for it.
    Effect.ensuring(use(channel), Effect.forkDetach(channel.close, { startImmediately: true }))
  )

const withRemedy = (error: BrokerError): BrokerError =>
  error.reason._tag === "AccessRefused"
    ? brokerError(new AccessRefused({ message: `${error.message}, or use ready-made queues with declare: false` }))
    : error

export class Declarer {
  /** False where the Broker has declaring switched off. */
  readonly enabled: boolean
  /** For each topology that is believed to exist, the number of the declaration that showed it. */
  readonly #known = new Map<string, number>()
  readonly #kept = new Map<string, Topology>()
  #declarations = 0

  constructor(enabled: boolean) {
    this.enabled = enabled
  }

  /** The topology to declare for a route, if any. */
  needed(topology: Topology | undefined): Topology | undefined {
    return this.enabled ? topology : undefined
  }

  /** `undefined` while the topology has to be declared. */
  version(topology: Topology): number | undefined {
    return this.#known.get(keyOf(topology))
  }

  /** A publish went nowhere. That says nothing of a declaration made since it was sent. */
  doubt(topology: Topology, version: number | undefined): void {
    if (this.version(topology) === version) this.#known.delete(keyOf(topology))
  }

  /** A refusal ends the channel. */
  declareOn(channel: Channel, topology: Topology): Effect.Effect<void, BrokerError> {
    return Effect.map(
      Effect.mapError(channel.declare(topology), withRemedy),
      () => void this.#known.set(keyOf(topology), ++this.#declarations)
    )
  }

  declare(connection: Connection, topology: Topology): Effect.Effect<void, BrokerError> {
    return withChannel(connection, (channel) => this.declareOn(channel, topology))
  }

  /** Declares it again after every reconnect, too. */
  declareAndKeep(connection: Connection, topology: Topology): Effect.Effect<void, BrokerError> {
    return Effect.map(this.declare(connection, topology), () => void this.#kept.set(keyOf(topology), topology))
  }

  /** The broker behind the next connection may have lost everything. */
  forget(): void {
    this.#known.clear()
  }

  /** What was kept and is not known to exist, as each comes up. */
  *missing(): Iterable<Topology> {
    for (const [key, topology] of this.#kept) if (!this.#known.has(key)) yield topology
  }
}

/** The exchanges, queues and bindings that definitions stand for. */
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import type { BrokerError } from "./BrokerError.ts"
import type * as Exchanges from "./Exchange.ts"
import type { Headers } from "./Headers.ts"
import { type Broker, coreOf } from "./internal/connection/core.ts"
import { MAX_DELAY_MILLIS } from "./internal/format/delays.ts"
import { exchangeTopology, layoutOf, merge } from "./internal/format/layout.ts"
import * as Check from "./internal/options.ts"
import type * as WorkQueue from "./WorkQueue.ts"

/** An exchange to declare. */
export interface Exchange {
  readonly name: string
  readonly type: Exchanges.Type
  readonly durable: boolean
  readonly arguments: Headers
}

/** A durable queue to declare. */
export interface Queue {
  readonly name: string
  readonly arguments: Headers
}

/** A binding from an exchange to a queue. */
export interface Binding {
  readonly exchange: string
  readonly queue: string
  readonly routingKey: string
  readonly arguments: Headers
}

/** Plain data, computed without I/O. */
export interface Topology {
  readonly exchanges: ReadonlyArray<Exchange>
  readonly queues: ReadonlyArray<Queue>
  readonly bindings: ReadonlyArray<Binding>
}

/** Anything that stands for a topology. */
export type Source = WorkQueue.Any | Exchanges.Any | Topology

const topologyOf = (source: Source): Topology => {
  if (!("_tag" in source)) return source
  return source._tag === "WorkQueue" ? layoutOf(source).topology : exchangeTopology(source)
}

/** All that the definitions need, each thing once, whether or not they have declaring switched off. */
export const of = (...sources: ReadonlyArray<Source>): Topology => merge(sources.map(topologyOf))

/**
 * A queue's topology with the queues behind these run-time delays. Those are declared on first use, so this is for
 * making them ahead where declaring is switched off.
 */
export const withDelays = (queue: WorkQueue.Any, delays: ReadonlyArray<Duration.Input>): Topology =>
  of(queue, ...delays.map((delay) => layoutOf(queue).delayTopology(Check.millis("delays", delay, 0, MAX_DELAY_MILLIS))))

/**
 * Declares the definitions now and after every reconnect, even where declaring is switched off. Publishers and
 * consumers declare for themselves: this is for a queue that must collect events before its worker has ever run, and
 * for a set-up job with more permissions than the service.
 */
export const declare = (...sources: ReadonlyArray<Source>): Effect.Effect<void, BrokerError, Broker> =>
  Effect.flatMap(coreOf, ({ consuming, declarer }) =>
    Effect.flatMap(consuming.current, (connection) => declarer.declareAndKeep(connection, of(...sources)))
  )

// Queue depths, read from the broker and kept in the depth metric.
import * as Effect from "effect/Effect"
import * as Metric from "effect/Metric"
import type { BrokerError } from "../../BrokerError.ts"
import type * as WorkQueue from "../../WorkQueue.ts"
import type { Core } from "../connection/core.ts"
import { withChannel } from "../connection/declarer.ts"
import { layoutOf } from "../format/layout.ts"
import { connectionLost } from "../transport/errors.ts"
import type { QueueState } from "../transport/transport.ts"
import * as Metrics from "./metrics.ts"

const ANSWER_MILLIS = 5000

/** On the consuming connection, which no resource alarm blocks. Creates nothing. */
export const inspect = (core: Core, queue: string): Effect.Effect<QueueState, BrokerError> =>
  core.consuming.current.pipe(
    Effect.flatMap((connection) => withChannel(connection, (channel) => channel.inspect(queue))),
    Effect.timeoutOrElse({
      duration: ANSWER_MILLIS,
      orElse: () => Effect.fail(connectionLost(`The broker did not say how deep "${queue}" is in ${ANSWER_MILLIS} ms`))
    })
  )

const gaugeOf = (core: Core, queue: string): Metric.Gauge<number> =>
  Metrics.depth({ broker: core.settings.name, queue })

/** A depth that cannot be read leaves the metric, where its last value would pass for the present one. */
export const measure = (core: Core, queue: string): Effect.Effect<QueueState, BrokerError> =>
  inspect(core, queue).pipe(
    Effect.tap(({ messages }) => Metric.update(gaugeOf(core, queue), messages)),
    Effect.tapError(() => Metric.remove(gaugeOf(core, queue)))
  )

export const pollDepth = (core: Core, queue: WorkQueue.Any): Effect.Effect<void> => {
  const { depthInterval } = core.settings
  if (depthInterval === Infinity) return Effect.void
  const { declare, exchange, policy, queue: named } = queue.deadLetter
  // The broker logs an error for each question about a queue that is not there.
  const unknown = named === undefined && (policy === true || (declare === false && exchange !== undefined))
  const names = unknown ? [queue.name] : [queue.name, layoutOf(queue).deadLetterQueue]
  return Effect.forEach(names, (name) => Effect.ignore(measure(core, name))).pipe(
    Effect.andThen(Effect.sleep(depthInterval)),
    Effect.forever,
    Effect.ensuring(Effect.forEach(names, (name) => Metric.remove(gaugeOf(core, name))))
  )
}

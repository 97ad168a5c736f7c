// Queue depths, read from the broker and kept in the depth metric.
import * as Effect from "effect/Effect"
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

export const measure = (core: Core, queue: string): Effect.Effect<QueueState, BrokerError> =>
  Effect.tap(inspect(core, queue), ({ messages }) =>
    Effect.contextWith((context) => Effect.sync(() => Metrics.depth({ queue }).updateUnsafe(messages, context)))
  )

export const pollDepth = (core: Core, queue: WorkQueue.Any): Effect.Effect<void> => {
  const { depthInterval } = core.settings
  if (depthInterval === Infinity) return Effect.void
  const unnamed = queue.deadLetter.policy === true && queue.deadLetter.queue === undefined
  const names = unnamed ? [queue.name] : [queue.name, layoutOf(queue).deadLetterQueue]
  const poll = Effect.forEach(names, (name) => Effect.ignore(measure(core, name)))
  return Effect.forever(Effect.andThen(poll, Effect.sleep(depthInterval)))
}

// What the run's publishers and workers share of the library.
import { Broker, WorkQueue } from "effect-rabbitmq"
import type * as Schema from "effect/Schema"
import { type Assignment, MAX_RETRIES, type QueueName, RETRY_MILLIS } from "./workload.ts"

export const define = <A>(name: QueueName, schema: Schema.Codec<A, unknown>): WorkQueue.WorkQueue<A> =>
  WorkQueue.make(name, {
    schema,
    retry: { delays: [RETRY_MILLIS], maxRetries: MAX_RETRIES },
    packing: name === "packed",
    // Between them, the queues dead-letter both by nack and by confirmed copy.
    deadLetter: name === "batched" ? "annotated" : undefined
  })

/** The defaults, apart from waits that are cut short so that a run has time for many faults. */
export const brokerFor = ({ name, urls }: Assignment) =>
  Broker.layer({
    name,
    url: urls,
    heartbeat: "1 second",
    connectTimeout: "3 seconds",
    waitAtStart: "1 minute",
    reconnect: Broker.backoff({ initialDelay: "100 millis", maxDelay: "400 millis" })
  })

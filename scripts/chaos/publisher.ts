// Publishes at a steady pace until SIGTERM, each message until it is confirmed, and records the confirms.
import { Publisher } from "effect-rabbitmq"
import * as Effect from "effect/Effect"
import * as Schedule from "effect/Schedule"
import * as Schema from "effect/Schema"
import { existsSync } from "node:fs"
import { brokerFor, define } from "./definitions.ts"
import { journalWriter, now } from "./ledger.ts"
import { assignment, type Body, CHOSEN_DELAY_MILLIS, type PublisherAssignment, scripts } from "./workload.ts"

const TICK_MILLIS = 100
/** After an outage it catches up, but at no more than this multiple of its pace. */
const CATCH_UP = 2
/** Never nothing, so that one stalled queue does not make the others look stalled. */
const BRAKED = 0.1
const MAX_IN_FLIGHT = 1000

const own = assignment<PublisherAssignment>()
const record = journalWriter(own.journal)
const scriptOf = scripts(own)
// Any JSON will do here, so that it can send what the workers' Schema refuses.
const outlets = new Map(own.queues.map((name) => [name, { queue: define(name, Schema.Unknown), done: Array<Body>() }]))

let stopping = false
let inFlight = 0
process.on("SIGTERM", () => (stopping = true))

const publish = Effect.fnUntraced(function* (id: number) {
  const { fate, queue } = scriptOf(id)
  const outlet = outlets.get(queue)
  if (outlet === undefined) return
  const body = { id, sentAt: now() }
  const options = { messageId: String(id), delay: fate === "delayed" ? CHOSEN_DELAY_MILLIS : undefined }
  inFlight++
  yield* Publisher.publish(outlet.queue, fate === "malformed" ? "not a job" : body, options).pipe(
    Effect.tapError((error) => (error.isRetryable ? Effect.void : Effect.logError(error.message))),
    Effect.retry(Schedule.spaced(TICK_MILLIS))
  )
  outlet.done.push(body)
  inFlight--
})

const recordConfirms = (): void => {
  for (const [name, { done }] of outlets) {
    if (done.length > 0) record(name, { _tag: "Confirmed", messages: done.splice(0) })
  }
}

const main = Effect.gen(function* () {
  const mostInTick = Math.ceil((CATCH_UP * own.perSecond * TICK_MILLIS) / 1000)
  for (let sent = 0, due = 0, last = now(); !stopping || inFlight > 0; recordConfirms()) {
    const before = last
    last = now()
    const more = ((last - before) / 1000) * own.perSecond
    due = existsSync(own.brake) ? Math.min(due, sent) + more * BRAKED : due + more
    for (const end = Math.min(due, sent + mostInTick); !stopping && sent < end && inFlight < MAX_IN_FLIGHT; sent++) {
      yield* Effect.forkChild(publish(own.first + sent * own.step), { startImmediately: true })
    }
    yield* Effect.sleep(TICK_MILLIS)
  }
})

await Effect.runPromise(Effect.provide(main, brokerFor(own)))

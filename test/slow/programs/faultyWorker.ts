// A worker whose messages say how they behave: the body up to its first dash names an entry of `behaviours`.
import * as NodeRuntime from "@effect/platform-node/NodeRuntime"
import * as Effect from "effect/Effect"
import * as Schedule from "effect/Schedule"
import * as Schema from "effect/Schema"
import { Broker, Consumer, Transient, WorkQueue } from "effect-rabbitmq"

const { broker, consumer, definition, patient, queues = ["jobs"] } = JSON.parse(process.argv[2])

const kill = Effect.sync(() => process.kill(process.pid, "SIGKILL"))
const behaviours = {
  quick: Effect.void,
  healthy: Effect.sleep(150),
  slow: Effect.sleep("3 seconds"),
  endless: Effect.never,
  failing: Effect.fail(new Transient()),
  killer: kill,
  lateKiller: Effect.andThen(Effect.sleep(400), kill),
  blocker: Effect.sync(() => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 4500))
}

const say = (line) => Effect.sync(() => console.log(line))
const handler = (body) => Effect.all([say(`start ${body}`), behaviours[body.split("-")[0]], say(`done ${body}`)])
const work = (name) => Consumer.run(WorkQueue.make(name, { schema: Schema.String, ...definition }), handler, consumer)

process.on("beforeExit", () => console.log("nothing is left running"))

Effect.all(queues.map(work), { concurrency: "unbounded" }).pipe(
  Effect.provide(Broker.layer({ reconnect: patient ? Schedule.spaced("1 hour") : Schedule.spaced(50), ...broker })),
  // runMain would call process.exit, which hides a socket or a timer that was left open.
  NodeRuntime.runMain({ teardown: () => {} })
)

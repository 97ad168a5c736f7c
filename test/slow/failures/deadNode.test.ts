import { expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { Broker, Publisher, Topology } from "effect-rabbitmq"
import { jobs } from "../../support/failureRig.ts"
import { eventually, privateCluster } from "../../support/index.ts"

it.live("a delayed publish is not sent towards a classic queue that is found on a dead node", () =>
  Effect.gen(function* () {
    const [survivor, home] = (yield* privateCluster()).nodes
    const queue = jobs({ type: "classic" })
    yield* Effect.provide(Topology.declare(queue), Broker.layer({ url: home.url }))
    yield* Effect.promise(home.kill)
    yield* eventually(Effect.promise(survivor.admin.runningNodes), (names) => !names.includes(home.name))

    const publish = Publisher.publish(queue, "a", { delay: "1 second", timeout: "5 seconds" })
    const error = yield* Effect.flip(Effect.provide(publish, Broker.layer({ url: survivor.url })))
    expect(error.reason._tag).toBe("NotSent")
  })
)

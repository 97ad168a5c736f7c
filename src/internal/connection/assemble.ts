// Builds a Broker on a transport. The finalizers are the last steps of shutdown, and run from the bottom up.
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Scope from "effect/Scope"
import type { Options } from "../../Broker.ts"
import type { BrokerError } from "../../BrokerError.ts"
import { Alibi } from "../flow/alibi.ts"
import { Docket } from "../flow/suspects.ts"
import { checked } from "../options.ts"
import { Packer } from "../packing/packer.ts"
import { Outbound } from "../publish/outbound.ts"
import { Runtime } from "../runtime/runtime.ts"
import { Watch } from "../runtime/watch.ts"
import { closed } from "../transport/errors.ts"
import type { Transport } from "../transport/transport.ts"
import { type Broker, type Core, CoreId } from "./core.ts"
import { Declarer } from "./declarer.ts"
import { type Link, makeLink } from "./link.ts"
import { settingsOf } from "./settings.ts"

/** Consumers declare whenever they subscribe, and publishers before they send. This covers the quiet ones. */
const declareOnReconnect = Effect.fnUntraced(function* ({ declarer, publishing, runtime, watch }: Core) {
  let connection = yield* publishing.next
  while (true) {
    yield* watch.until(() => publishing.state._tag !== "Up" || publishing.state.connection !== connection)
    declarer.forget()
    connection = yield* publishing.next
    for (const topology of declarer.missing()) {
      const result = yield* Effect.result(declarer.declare(connection, topology))
      if (result._tag === "Success") continue
      if (result.failure.isRetryable) break
      runtime.log(Effect.logError(`Could not declare again after reconnecting. ${result.failure.message}`))
    }
  }
})

export const assemble: <R>(
  transport: Transport,
  options: Options<R>
) => Effect.Effect<Broker["Service"], BrokerError, Scope.Scope | R> = Effect.fnUntraced(function* <R>(
  transport: Transport,
  options: Options<R>
) {
  const settings = yield* checked(() => settingsOf(options))
  const context = yield* Effect.context<R>()
  const scope = yield* Effect.scope
  const runtime = new Runtime(context, yield* Scope.fork(scope))
  const watch = new Watch()
  const credentials = options.credentials && Effect.provideContext(options.credentials, context)

  const links = yield* Scope.fork(scope, "parallel")
  const open = (role: "publishing" | "consuming"): Effect.Effect<Link, BrokerError> =>
    Effect.flatMap(Scope.fork(links), (own) =>
      Scope.provide(makeLink({ role, settings, transport, credentials, runtime, watch }), own)
    )
  const [publishing, consuming] = yield* Effect.all([open("publishing"), open("consuming")], { concurrency: 2 }).pipe(
    Effect.onError((cause) => Scope.close(links, Exit.failCause(cause)))
  )

  const declarer = new Declarer(settings.declare)
  const outbound = new Outbound({ link: publishing, declarer, runtime, maxUnconfirmed: settings.maxUnconfirmed })
  const packer = new Packer(outbound)
  const consumers: Core["consumers"] = new Set()
  const docket = new Docket(runtime, new Alibi(consuming, watch, runtime), consumers)
  const core: Core = {
    settings,
    runtime,
    watch,
    publishing,
    consuming,
    declarer,
    outbound,
    packer,
    docket,
    consumers
  }

  watch.listen(() => outbound.linkChanged())
  yield* Effect.forkScoped(declareOnReconnect(core), { startImmediately: true })
  yield* Effect.addFinalizer(() => {
    packer.flush()
    return outbound.close
  })
  // A forked consumer outlives the layer that was provided around its parent, so the Broker drains it.
  yield* Effect.addFinalizer(() => {
    for (const consumer of consumers) consumer.beginStop(closed())
    return Effect.forEach([...consumers], (consumer) => consumer.stop, { discard: true })
  })
  return { [CoreId]: core }
})

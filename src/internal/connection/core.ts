// What the Broker service holds, for the other modules to work with.
import * as Context from "effect/Context"
import type * as Effect from "effect/Effect"
import type { BrokerError } from "../../BrokerError.ts"
import type { RunningConsumer } from "../consume/pipeline.ts"
import type { Docket } from "../flow/suspects.ts"
import type { Packer } from "../packing/packer.ts"
import type { Outbound } from "../publish/outbound.ts"
import type { Runtime } from "../runtime/runtime.ts"
import type { Watch } from "../runtime/watch.ts"
import type { Declarer } from "./declarer.ts"
import type { Link } from "./link.ts"
import type { Settings } from "./settings.ts"

export interface Core {
  readonly settings: Settings
  readonly runtime: Runtime
  /** Changes with the state of a link or of a consumer. */
  readonly watch: Watch
  readonly publishing: Link
  readonly consuming: Link
  readonly declarer: Declarer
  readonly outbound: Outbound
  readonly packer: Packer
  readonly docket: Docket
  /** One that failed stays until another takes its queue, so that Health does not call the process well. */
  readonly consumers: Set<RunningConsumer>
}

export const CoreId = "~effect-rabbitmq/Broker"

/** The connections to one RabbitMQ. `Publisher`, `Consumer`, `DeadLetters`, `Health` and `Topology` work through it. */
export class Broker extends Context.Service<Broker, { readonly [CoreId]: Core }>()("effect-rabbitmq/Broker") {}

export const coreOf: Effect.Effect<Core, never, Broker> = Broker.useSync((broker) => broker[CoreId])

/** Why the Broker is of no more use, if so. A consumer needs both links: its retry copies are publishes. */
export const endOf = ({ consuming, publishing }: Core): BrokerError | undefined => {
  if (consuming.state._tag === "Ended") return consuming.state.error
  return publishing.state._tag === "Ended" ? publishing.state.error : undefined
}

// Connects a command to the broker that its flags or the environment name.
import * as Flag from "effect/cli/Flag"
import type * as Config from "effect/Config"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Logger from "effect/Logger"
import type * as Redacted from "effect/Redacted"
import * as Broker from "../Broker.ts"
import type { BrokerError } from "../BrokerError.ts"
import * as Codec from "../Codec.ts"
import * as Health from "../Health.ts"
import { askAgainIfBusy } from "../internal/deadLetters/scan.ts"
import { checked } from "../internal/options.ts"
import * as WorkQueue from "../WorkQueue.ts"
import * as Flags from "./flags.ts"
import { Problem } from "./output.ts"

export interface Connection {
  readonly url: Redacted.Redacted<string> | undefined
  readonly prefix: string | undefined
  readonly ca: string | undefined
  readonly cert: string | undefined
  readonly key: string | undefined
}

export const connection: { readonly [K in keyof Connection]: Flag.Flag<Connection[K]> } = {
  url: Flags.optional(Flag.Redacted("url"), "The broker. Default: from RABBITMQ_*"),
  prefix: Flags.optional(Flags.text("prefix"), "With AI_, read AI_RABBITMQ_* first"),
  ca: Flags.optional(Flag.FileText("ca"), "TLS: a private CA, as PEM"),
  cert: Flags.optional(Flag.FileText("cert"), "TLS: the client certificate"),
  key: Flags.optional(Flag.FileText("key"), "TLS: its key")
}

/** With `--url` no variable is read, so that a password meant for one broker never goes to another. */
export const brokerFor = (flags: Connection): Layer.Layer<Broker.Broker, BrokerError | Config.ConfigError> => {
  const { ca, cert, key, prefix, url } = flags
  const tls = (ca ?? cert ?? key) === undefined ? undefined : { ca, cert, key }
  const options = { name: "effect-rabbitmq command line", tls }
  const layer = url === undefined ? Broker.layerConfig({ ...options, prefix }) : Broker.layer({ ...options, url })
  // What the Broker would log of a lost connection, the command's own error says.
  return Layer.provide(layer, Logger.layer([]))
}

/** All that a name tells of a queue. Nothing of it is ever declared. */
export const definitionOf = (name: string, dlq?: string): Effect.Effect<WorkQueue.WorkQueue<Uint8Array>, BrokerError> =>
  checked(() => WorkQueue.external(name, { codec: Codec.bytes, declare: false, deadLetter: { queue: dlq } }))

export const depthIfAny = (queue: string): Effect.Effect<Health.Depth | undefined, BrokerError, Broker.Broker> =>
  Effect.catchReason(askAgainIfBusy(Health.depth(queue)), "BrokerError", "NotFound", () => Effect.undefined)

export const mustExist = (
  queue: string,
  advice: string = "Check the name and the virtual host"
): Effect.Effect<Health.Depth, BrokerError | Problem, Broker.Broker> =>
  Effect.flatMap(depthIfAny(queue), (found) =>
    found === undefined ? new Problem({ message: `There is no queue "${queue}". ${advice}` }) : Effect.succeed(found)
  )

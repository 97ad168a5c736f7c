// A Broker's options from the environment, over those of the code.
import type * as Config from "effect/Config"
import type * as Broker from "../../Broker.ts"
import { reconnectSchedule } from "../connection/settings.ts"
import { MAX_INT32 } from "../format/limits.ts"
import { addressVariables, destinationOf } from "./address.ts"
import * as Durations from "./durations.ts"
import { fromVariables, type Levels, lookUp } from "./environment.ts"
import * as Values from "./values.ts"

const variables = [
  ...addressVariables,
  "RABBITMQ_HEARTBEAT",
  "RABBITMQ_PUBLISHER_CONFIRMS",
  "RABBITMQ_RECONNECT",
  "RABBITMQ_RECONNECT_MAX_ATTEMPTS",
  "RABBITMQ_RECONNECT_INITIAL_DELAY",
  "RABBITMQ_RECONNECT_MAX_DELAY"
]

const reconnectOf = (levels: Levels, code: Broker.Options["reconnect"]): Broker.Options["reconnect"] => {
  const backoff: Broker.BackoffOptions = {
    maxAttempts: lookUp(levels, "RABBITMQ_RECONNECT_MAX_ATTEMPTS", Values.integer(0, MAX_INT32, 10)),
    initialDelay: lookUp(levels, "RABBITMQ_RECONNECT_INITIAL_DELAY", Durations.delay),
    maxDelay: lookUp(levels, "RABBITMQ_RECONNECT_MAX_DELAY", Durations.delay)
  }
  if (!(lookUp(levels, "RABBITMQ_RECONNECT", Values.boolean) ?? code !== false)) return false
  return Object.values(backoff).some((value) => value !== undefined) ? reconnectSchedule(backoff) : code || true
}

export const brokerConfig = <R>({ prefix, ...code }: Broker.ConfigOptions<R>): Config.Config<Broker.Options<R>> =>
  fromVariables(prefix, variables, (levels) => {
    const options = { ...code, ...destinationOf(levels, code) }
    const confirm = lookUp(levels, "RABBITMQ_PUBLISHER_CONFIRMS", Values.boolean) ?? code.publish?.confirm
    return {
      ...options,
      heartbeat: lookUp(levels, "RABBITMQ_HEARTBEAT", Durations.heartbeat) ?? options.heartbeat,
      reconnect: reconnectOf(levels, code.reconnect),
      publish: { ...code.publish, confirm }
    }
  })

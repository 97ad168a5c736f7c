import type { Reason } from "../../PublishError.ts"
import type { Topology } from "../../Topology.ts"
import type { PublishSettings } from "../connection/settings.ts"
import type { Outgoing } from "../transport/transport.ts"

/** One message to send, and how. */
export interface Request {
  readonly message: Outgoing
  /** Declared before the message is sent, and once more if the message goes nowhere. */
  readonly topology: Topology | undefined
  readonly settings: PublishSettings
  /** The deadline does not run out under a resource alarm, where sending again would only make a duplicate. */
  readonly outlastsAlarm?: boolean | undefined
}

/** Called once, with nothing on success, unless the ticket is cancelled first. It may be called before `send` returns. */
export type Done = (failure: Reason | undefined) => void

export interface Ticket {
  /** A message that has not been sent yet never will be. */
  cancel(): void
}

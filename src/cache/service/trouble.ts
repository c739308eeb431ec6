import { HotlaneError } from '../../base/errors.js'

/** Takes a failure that the cache goes on without. */
export type Trouble = (error: unknown) => void

/** An outage is reported once, by the connection. A refusal, such as a full server's, or a bug would go unseen. */
export function troubleFor(report: (error: unknown) => void): Trouble {
  return (error) => {
    if (!(error instanceof HotlaneError) || error.code === 'STORE_REJECTED') report(error)
  }
}

package cli

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sublet/sublet/internal/invalidation/outboxsql"
)

func outboxCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "outbox",
		Short: "Set up a PostgreSQL outbox",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(outboxSQLCommand())
	return cmd
}

func outboxSQLCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "sql [TABLE...]",
		Short: "Print the SQL for the outbox, and for triggers that fill it",
		Long: `Print the SQL that creates the outbox and, for each TABLE or SCHEMA.TABLE, a trigger.
The trigger emits an event for the old and the new row of every insert, update and
delete, and for each row that TRUNCATE removes. An event's data is the row's columns.

Names are taken as written, so letter case counts. The SQL needs PostgreSQL 14 or
later. Running it again replaces a table's trigger, and keeps waiting events.`,
		Example: `  sublet outbox sql invoices --event invoice.updated --columns tenant_id,id | psql -v ON_ERROR_STOP=1 "$DATABASE_URL"`,
	}
	var trigger outboxsql.Trigger
	tables := cmd.Flags().StringArray("table", nil, "a `table` to give a trigger, as an argument does")
	outbox := cmd.Flags().String("outbox", outboxsql.DefaultTable, "the outbox's `name`")
	cmd.Flags().StringVar(&trigger.Event, "event", "", "the events' `type` (default TABLE.changed)")
	cmd.Flags().StringSliceVar(&trigger.Columns, "columns", nil,
		fmt.Sprintf("the `names` of the columns to carry (default all, less any value over %d bytes)", outboxsql.MaxValue))
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		args = append(args, *tables...)
		if len(args) == 0 && (trigger.Event != "" || len(trigger.Columns) > 0) {
			return errors.New("--event and --columns describe a trigger; name its table with --table")
		}
		if trigger.Outbox, err = outboxsql.ParseName(*outbox); err != nil {
			return fmt.Errorf("--outbox: %w", err)
		}
		parts := []string{outboxsql.Table(trigger.Outbox)}
		for _, table := range args {
			if trigger.Table, err = outboxsql.ParseName(table); err != nil {
				return err
			}
			sql, err := trigger.SQL()
			if err != nil {
				return err
			}
			parts = append(parts, sql)
		}
		_, err = io.WriteString(cmd.OutOrStdout(), strings.Join(parts, "\n")) // printLine would respell a name.
		return err
	}
	return cmd
}

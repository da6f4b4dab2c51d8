package cli

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sublet/sublet/internal/cli/term"
)

// prompt asks a question, and returns the next line of standard input, trimmed.
func prompt(cmd *cobra.Command, question string) string {
	fmt.Fprint(cmd.ErrOrStderr(), question)
	line, err := bufio.NewReader(io.LimitReader(cmd.InOrStdin(), 1024)).ReadString('\n')
	if err != nil || !term.IsTerminal(cmd.InOrStdin()) { // No echo has ended the line.
		fmt.Fprintln(cmd.ErrOrStderr())
	}
	return strings.TrimSpace(line)
}

// confirm waits for a yes.
func confirm(cmd *cobra.Command) error {
	if answer := strings.ToLower(prompt(cmd, "Go ahead? [y/N] ")); answer != "y" && answer != "yes" {
		return errors.New("nothing was changed: answer y, or pass --yes")
	}
	return nil
}

// confirmName waits for the login's name.
func confirmName(cmd *cobra.Command, login string) error {
	switch prompt(cmd, "This cannot be undone. Type "+login+" to go ahead: ") {
	case login:
		return nil
	case "":
		return errors.New("nothing was deleted: type the name, send it on standard input, or pass --yes")
	}
	return fmt.Errorf("nothing was deleted: that is not %s", login)
}

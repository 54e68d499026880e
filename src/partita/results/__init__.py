"""What a call returns: trees and clusterings."""
